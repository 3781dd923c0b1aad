"""Search, ask and chat with a trained run, or load its retriever."""

from speakgr.serving.chatting import Conversation, Reply, load_chat
from speakgr.serving.loading import TrainedRetriever, load_retriever
from speakgr.serving.searching import Answer, Found, LoadedRun, load_run

__all__ = [
    "Answer", "Conversation", "Found", "LoadedRun", "Reply", "TrainedRetriever", "load_chat",
    "load_retriever", "load_run",
]  # fmt: skip
