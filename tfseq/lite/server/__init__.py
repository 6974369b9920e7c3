"""`tfseq-serve`: an export behind TF Serving's REST requests, on Starlette and Uvicorn."""
