"""Logs as LangChain, LlamaIndex and deepeval write them. The shapes follow those libraries' source."""

from types import SimpleNamespace

import pytest

from nli_jax.data.logs import as_logs

CHUNKS, ANSWER = ["It's open.\nDaily.", "Tolls ended."], "Tolls ended."
SECRET = {"note": "Not evidence."}


def dumped(name, **fields):
    return {"lc": 1, "type": "constructor", "id": ["langchain", "schema", name], "kwargs": fields}


def as_cell(template):
    return f"[{', '.join(map(template.format, map(repr, CHUNKS)))}]"


@pytest.mark.parametrize(
    "contexts",
    [
        [dumped("Document", page_content=text, metadata=SECRET, type="Document") for text in CHUNKS],
        repr([dumped("Document", page_content=text, metadata=SECRET) for text in CHUNKS]),
        as_cell("Document(id=UUID('0'), metadata={{'note': 'Not evidence.'}}, page_content={})"),
        as_cell("NodeWithScore(node=TextNode(relationships={{<NodeRelationship.SOURCE: '1'>: 0}}, text={}), score=1)"),
        [SimpleNamespace(node=SimpleNamespace(text=text), score=0.5) for text in CHUNKS],
        [{"node": {"text_resource": {"text": text}, "metadata": SECRET}, "score": 0.5} for text in CHUNKS],
        [SimpleNamespace(context=text, source="a.pdf") for text in CHUNKS],
        [f"deepeval_source=a.pdf,deepeval_context={text}" for text in CHUNKS],
    ],
)
def test_only_the_text_of_a_document_is_evidence(contexts):
    (log,) = as_logs([{"source_nodes": contexts, "response": ANSWER}])
    assert (log.error, log.contexts) == (None, CHUNKS)


@pytest.mark.parametrize(
    "answer",
    [
        SimpleNamespace(content=ANSWER),
        dumped("AIMessage", content=ANSWER, type="ai"),
        {"type": "ai", "data": {"content": [{"type": "reasoning", "reasoning": "No."}, {"text": ANSWER}]}},
        f"AIMessage(content={ANSWER!r}, additional_kwargs={{}})",
    ],
)
def test_an_answer_may_be_a_chat_message(answer):
    assert as_logs([{"contexts": CHUNKS, "answer": answer}])[0].answer == ANSWER


def test_a_response_or_a_test_case_is_a_row():
    response = SimpleNamespace(response=ANSWER, source_nodes=CHUNKS)
    case = SimpleNamespace(input="When?", actual_output=ANSWER, retrieval_context=CHUNKS, context=None)
    assert [(log.contexts, log.answer) for log in as_logs([response, case])] == [(CHUNKS, ANSWER)] * 2


def test_the_chunks_that_deepeval_joins_are_separated_and_a_table_stays_whole():
    table = "| Plan | Price |\n|---|---|\n| Team | $9 |\n| Solo | $2 |"
    for chunks in (CHUNKS, [CHUNKS[0], table, CHUNKS[1]], [f"Plans:\n{table}\nAsk us.", CHUNKS[1]], [table]):
        assert as_logs([{"retrieval_context": "|".join(chunks), "actual_output": ANSWER}])[0].contexts == chunks
    assert as_logs([{"context": "a|b", "answer": ANSWER}])[0].contexts == ["a|b"]


def test_a_list_of_documents_that_was_cut_short_is_an_error():
    (log,) = as_logs([{"contexts": "[Document(metadata={'a': 1}, page_content='It is", "answer": ANSWER}])
    assert "cut short" in log.error
