"""Compare our code with stock code on the same model and inputs, for `speakgr bench`."""
