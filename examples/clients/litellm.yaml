# LiteLLM's proxy, with usvt as its guardrail:
#   usvt serve --action block --upstream $UPSTREAM_URL
#   USVT_URL=http://127.0.0.1:8100 USVT_KEY=unused litellm --config examples/clients/litellm.yaml
# LiteLLM calls the model itself. USVT_KEY is one of usvt's client keys, if it has any.
model_list:
  - model_name: chat
    litellm_params:
      model: openai/my-model
      api_base: os.environ/UPSTREAM_URL
      api_key: os.environ/UPSTREAM_KEY

guardrails:
  - guardrail_name: usvt
    litellm_params:
      guardrail: generic_guardrail_api
      mode: post_call
      default_on: true
      api_base: os.environ/USVT_URL
      api_key: os.environ/USVT_KEY
      # By default LiteLLM sends a stream's text on before it is checked. This holds a stream until all of it has passed.
      streaming_buffer_until_moderated: true
      # To release chat completions sentence by sentence, and to apply rewrites, use this instead.
      # It does not cover LiteLLM's /v1/responses and /v1/messages.
      # streaming_transform_mode: incremental_diff
