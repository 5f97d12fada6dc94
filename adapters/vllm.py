"""What vLLM accepts, the command that serves a bundle, and loading one into a server that is running."""

from pathlib import Path

import orjson

from ..backends import Backend, Json, Limits, ModelError, UsvtError, kind_of
from ..backends.base import COMPLETIONS
from ..backends.url import UrlBackend
from .bundle import Bundle
from .local import read_config

DEFAULT_NAME = "ion"
# As of vLLM 0.32.
RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_NO_LORA = ("bloom", "falcon", "gpt2", "gptj", "mamba", "stablelm")
_REFUSED_OPTIONS = (
    "alora_invocation_tokens",
    "layer_replication",
    "lora_bias",
    "modules_to_save",
    "use_bdlora",
    "use_dora",
    "use_qalora",
)
_PLAIN_STARTS = ("gaussian", "eva", "orthogonal", "mica", "lora_ga")
_PROBE = {"prompt": "They are", "max_tokens": 4, "temperature": 0, "logprobs": 1}
_LOAD_SECONDS = 300


def objections(adapter: Path, model_type: str) -> list[str]:
    """Why vLLM would refuse this adapter on a model of this architecture, if it would."""
    config = read_config(adapter)
    found = [f"it does not support {option}" for option in _REFUSED_OPTIONS if config.get(option)]
    if model_type in _NO_LORA:
        found.append(f"it has no LoRA for {model_type} models")
    if config.get("peft_type") != "LORA":
        return [*found, "it serves only LoRA adapters"]
    if config.get("bias", "none") != "none":
        found.append("it does not support adapter bias")
    if isinstance(start := config.get("init_lora_weights"), str) and start.lower() not in _PLAIN_STARTS:
        found.append(f"it does not support adapters initialised with {start}")
    if _rank(config) > RANKS[-1]:
        found.append(f"its highest rank is {RANKS[-1]}")
    return found


def serve_command(bundle: Bundle, name: str = DEFAULT_NAME) -> list[str]:
    """On loopback, since vLLM listens everywhere and asks for no key unless told otherwise."""
    base, rank = bundle.base, _rank(read_config(bundle.folder))
    return [
        *("vllm", "serve", base.name),
        *(("--revision", base.revision) if base.revision else ()),
        *("--host", "127.0.0.1", "--enable-lora"),
        *("--max-lora-rank", str(next(size for size in RANKS if size >= rank))),
        *("--lora-modules", orjson.dumps({"name": name, "path": str(bundle.folder.resolve())}).decode()),
    ]


class Server:
    """A running vLLM, spelled `URL` or `URL#adapter-name`."""

    def __init__(self, spelling: str, key: str | None = None) -> None:
        if kind_of(spelling) != "url":
            raise UsvtError("Name the vLLM server as http://host:8000/v1 or http://host:8000/v1#name.")
        url, _, name = spelling.partition("#")
        self.name = name or DEFAULT_NAME
        self._backend: Backend = UrlBackend(url, Limits(timeout=_LOAD_SECONDS), key)
        self.spelling = f"{self._backend.name}#{self.name}"

    async def load(self, bundle: Bundle, server_path: str | None = None) -> None:
        """Loads the bundle and checks that it changes the model's answers. One that does not is unloaded again."""
        async with self._backend:
            served = await self._backend.served_models()
            if any(model["id"] == self.name for model in served):
                raise UsvtError(f"{self.spelling} is taken. Put another name after '#', or --unload that one first.")
            base = self._base_among(served, bundle)
            await self._administer("load_lora_adapter", lora_path=server_path or str(bundle.folder.resolve()))
            try:
                if await self._probe(self.name) == await self._probe(base):
                    raise UsvtError(f"{self.spelling} answers exactly as its base model. Check the server's log.")
            except UsvtError as error:
                await self._administer("unload_lora_adapter")
                raise UsvtError(f"{error} The adapter was unloaded again.") from None

    async def unload(self) -> None:
        async with self._backend:
            if not any(model["id"] == self.name for model in await self._backend.served_models()):
                raise UsvtError(f"{self._backend.name} has no adapter '{self.name}'. Put its name after '#'.")
            await self._administer("unload_lora_adapter")

    def _base_among(self, served: list[Json], bundle: Bundle) -> str:
        """vLLM takes any adapter of the right shape, even one made for other weights."""
        wanted, bases = Path(bundle.base.name).name.lower(), [model for model in served if not model.get("parent")]
        for model in bases:
            paths = (Path(str(model.get(key)).lower().replace("--", "/")) for key in ("id", "root"))
            if any(wanted in path.parts for path in paths):
                return str(model["id"])
        raise UsvtError(
            f"{self._backend.name} serves {', '.join(model['id'] for model in bases) or 'no model'}, and the bundle "
            f"is for {bundle.base.name}. Serve that model, or if it is that model, say so with --served-model-name."
        )

    async def _administer(self, route: str, **fields: str) -> None:
        try:
            await self._backend.fetch(route, {"lora_name": self.name, **fields})
        except ModelError as error:
            raise UsvtError(
                f"{error}\nThe server needs VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, --enable-lora, a --max-lora-rank that "
                "fits, and the bundle on its own disk (--server-path). Its key is read from USVT_MITIGATOR_KEY."
            ) from None

    async def _probe(self, model: str) -> list[float]:
        body = await self._backend.fetch(COMPLETIONS, {**_PROBE, "model": model})
        try:
            return [round(value, 3) for value in orjson.loads(body)["choices"][0]["logprobs"]["token_logprobs"]]
        except (ValueError, LookupError, TypeError):
            raise UsvtError(f"{self._backend.name} gave no log-probabilities. Is it a vLLM server?") from None


def _rank(config: Json) -> int:
    return max([config["r"], *(config.get("rank_pattern") or {}).values()])
