const alert = document.querySelector("[role=alert]");

document.querySelector("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const headers = { authorization: `Bearer ${document.querySelector("input").value.trim()}` };
  const answer = await fetch("/dashboard", { headers }).catch(() => null);
  if (answer?.ok) {
    history.replaceState(null, "", `/dashboard${location.hash}`);
    location.reload();
    return;
  }
  alert.textContent = answer ? "That is not the admin token." : "The token could not be sent. Is the proxy running?";
  alert.hidden = false;
});
