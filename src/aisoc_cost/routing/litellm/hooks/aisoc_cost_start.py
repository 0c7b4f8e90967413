"""The bundled gateway's program. LiteLLM's own spends a third of its start searching its imports for garbage."""

import gc

# `aisoc_cost_bundled` turns it on again, in each worker, once LiteLLM has loaded.
gc.disable()

if __name__ == "__main__":
    from litellm import run_server

    run_server()
