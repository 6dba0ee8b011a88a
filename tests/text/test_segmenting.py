import textwrap

import pytest

from nli_jax.text.segmenting import sentence_spans

PROSE = (
    "The audit ended in March. It is false that Kestrel Mining paid Dr. Amadi 40,000 dollars. The regulator denies "
    "Kestrel broke the law, and The Courier agrees. Two directors, Ines Vidal and Tom Reed, left on Friday. "
    "The board said this: Reed was not to blame. Output fell to 900 tonnes (see the annex) after I wrote to Vidal."
)


def sentences(text):
    return [text[start:end] for start, end in sentence_spans(text)]


@pytest.mark.parametrize("width", range(30, 100, 3))
def test_wrapping_moves_no_sentence(width):
    assert len(sentence_spans(PROSE)) == 6
    assert sentence_spans(textwrap.fill(PROSE, width)) == sentence_spans(PROSE)


@pytest.mark.parametrize(
    "written",
    [
        "It is false that\nKestrel paid",
        "It is false that\r\n\r\nKestrel paid.",
        "Nobody believes\nKestrel paid.",
        "Tides 😀\r\n|The sea\r\nrises. |Dr. Ås left. ",
        "Harbour News\n|Ferries run daily.",
        "Ferry times\n|The ferry runs daily.",
        "Ferry times\n\n|Boats run daily.",
        "# What it is for\n|Boats run daily.",
        "Bring these:\n|- a coat\n|- a map\n|Boats run daily.",
        "Basic is free\n|Plus costs five\n|Max costs ten",
        "name: Ines\n|city: Porto\n|Age: 45.",
        "It opened in the '80s. |It shut. |The owners' sons sold it.",
        "'Tis old. |It shut. |It was the owners'.",
        'The pipe is 6" wide. |It leaks. |The tap is 2" wide.',
        'He wrote "soon. |It leaks. |The tap is 2" wide.',
        "It is (mostly fine. |It leaks. |We smiled :)",
        'It leaks. |"Nobody came. |It was late.',
        'Ines said: "It leaks. Nobody came." |She left.',
        "Ines said: ‘It leaks. It’s late.’ |She left.",
        "Amadi et al. [12] found a leak. |So did Reed et al. [3], [4], in May. |It is old.",
        "A leak was found by Amadi et al. [12]. |It is old. [3] |It shut.",
        "It is in Eq. (4) and vol. 2, at approx. 5 metres.",
    ],
)
def test_sentences_end_at_the_bars(written):
    assert sentences(written.replace("|", "")) == [part.strip() for part in written.split("|")]


def test_a_long_text_is_split_as_a_short_one():
    written = [f"Ferry number {number} left the pier." for number in range(600)]
    assert sentences(" ".join(written)) == written
    assert " ".join(sentences("word " * 2000)) == ("word " * 2000).strip()
