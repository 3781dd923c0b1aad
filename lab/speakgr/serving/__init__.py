"""Use a trained run."""

from speakgr.serving.chatting import Conversation, Reply, load_chat
from speakgr.serving.searching import Answer, Found, LoadedRun, load_run

__all__ = ["Answer", "Conversation", "Found", "LoadedRun", "Reply", "load_chat", "load_run"]
