"""`speakgr bench`: our paths beside the stock way, on the same model and inputs."""
