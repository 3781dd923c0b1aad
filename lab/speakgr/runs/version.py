"""The version of speakgr. A stored result names the version that made it."""

VERSION = "0.3.0"
