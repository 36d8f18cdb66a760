"""Graphs for the tests, in a module that a new process can import."""

from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt
from pydantic import BaseModel

THREAD = {"configurable": {"thread_id": "t"}}
USAGE = {"input_tokens": 100, "output_tokens": 7, "total_tokens": 107}


def add_all(messages, writes):
    for written in writes:
        messages = add_messages(messages, written)
    return messages


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(add_all, snapshot_frequency=5)]


@tool
def pay(amount: int) -> str:
    """Pays, if a person agrees."""
    return f"Paid {amount}" if interrupt(f"Pay {amount}?") == "yes" else "Not paid"


def model(state):
    last, about = state["messages"][-1], {"response_metadata": {"model_name": "fake"}}
    about |= {"id": f"answer-to-{last.id}", "usage_metadata": USAGE}
    if last.text.startswith("pay "):
        call = {"id": f"call-{last.id}", "name": "pay", "args": {"amount": int(last.text[4:])}}
        return {"messages": [AIMessage("", tool_calls=[call], **about)]}
    return {"messages": [AIMessage(f"Heard {len(state['messages'])}", **about)]}


def agent(saver, state=MessagesState):
    builder = StateGraph(state)
    builder.add_node("model", model).add_node("tools", ToolNode([pay]))
    builder.add_edge(START, "model").add_edge("tools", "model")
    return builder.add_conditional_edges("model", tools_condition).compile(checkpointer=saver)


def delta_agent(saver):
    return agent(saver, DeltaState)


def nested_agent(saver):
    builder = StateGraph(MessagesState).add_node("inner", agent(None))
    return builder.add_edge(START, "inner").compile(checkpointer=saver)


class Modelled(BaseModel):
    messages: Annotated[list[AnyMessage], add_messages]


class Counted(Modelled):
    count: int = 0

    def model_post_init(self, _):
        self.count = len(self.messages)


def modelled_agent(saver):
    def answer(state):
        return model({"messages": state.messages})

    inner = StateGraph(Modelled).add_node(answer).add_edge(START, "answer").compile()
    return StateGraph(Modelled).add_node("inner", inner).add_edge(START, "inner").compile(saver)
