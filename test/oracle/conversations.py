"""The conversations and texts that the oracle gives transformers."""


def chat(*turns, system=None):
    roles = ["user", "assistant"]
    messages = [{"role": roles[index % 2], "content": turn} for index, turn in enumerate(turns)]
    return ([{"role": "system", "content": system}] if system else []) + messages


CONVERSATIONS = [
    chat("What is the capital of France?"),
    chat("Name three fruits.", system="Answer briefly."),
    chat("My name is Ada.", "Hello, Ada!", "What is my name?"),
    chat("What is 1234 + 56789? And 3.14 * 2?"),
    chat("I'm sure they'll say it's fine; DON'T you think we'd've known?"),
    chat("Explain:\n```python\ndef f(x):\n    return [i**2 for i in range(x)]\n```"),
    chat("Fix this:\r\n\tif (a != b) {\r\n\t\treturn -1;\r\n\t}"),
    chat('Return the city from {"user": {"city": "Oslo", "tags": []}}', system="You read JSON."),
    chat("What do 🙂 and 👩‍👩‍👧 and 🇯🇵 mean?"),
    chat("请用一句话介绍北京。", system="你是助手。"),
    chat("東京はどこですか？", system="短く答えて。"),
    chat("안녕하세요?", system="Translate to English."),
    chat("Какая столица России?", system="Отвечай кратко."),
    chat("ما هي عاصمة مصر؟", system="Translate to English."),
    chat("नमस्ते दुनिया", system="Translate to English."),
    chat("Καλημέρα, שלום, สวัสดี", system="Name the languages."),
    chat("Größe, café, cafe\u0301, mañana, ﬁn: which are French?"),
    chat("  leading spaces,   runs of them,\n\n\nblank lines and a trailing one  "),
    chat("Is ∑ xᵢ² ≥ 0 for x ∈ ℝ? See https://example.com/a?b=1&c=%20#d"),
    chat("Say <b>hi</b> {{ name }} {% raw %}", "hi\u00a0there", "Again, \\n with “quotes” — please…", system="Be kind."),
]

TEXTS = [message["content"] for messages in CONVERSATIONS for message in messages if message["role"] == "user"]

# What tokenizers differ on: case beyond ASCII, marks, digits, contractions, white space and tags.
HARD_TEXTS = [
    "INFORMAÇÃO, ÉCOLE, MÜLLER, приветМир, ΑθήναΕλλάδα, camelCaseHTTPServer, STRAßE, naïveÉté, İstanbul'DA",
    "I'M sure they'RE right: it's Tom's, we'Ve won, l'été, 'twas, don’t",
    "हिन्दी भाषा, ภาษาไทย, العَرَبِيَّة, தமிழ், 한국어, 日本語のテキスト, e\u0301te\u0301 Vie\u0323\u0302t",
    "1 12 123 1234 1234567 3.14159 1,000,000 ١٢٣٤ ½ x86_64 2026-12-31",
    "  two\n\n\nlines\r\n\r\n\tif x:\n        y\t\t\tz   \n \u00a0\u3000 " + " " * 40 + "end" + "\n" * 35,
    "<table><tr><td>a</td> </tr></table> <b>bold</b> a/b//\n/c https://example.com/a?b=c#d",
    "👩‍👩‍👧 🏳️‍🌈 𝔘𝔫𝔦 \U0001fb00 \u200b\ufeff\x7f!!!???...",
    # Llama 3 has these words as tokens, and its merges do not make them.
    "Tôi làm việc nhiều ở Việt Nam, ještě, daný",
]

ANSWERED = [
    [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    for question, answer in [
        (
            "Why is the sky blue?",
            "Sunlight holds every colour. Air scatters short waves far more than long ones, so blue light reaches "
            "your eyes from all over the sky. At sunset the light crosses more air, and mostly red is left.",
        ),
        (
            "Write a Python function that counts the words in a file.",
            "```python\ndef count_words(path):\n    with open(path, encoding=\"utf-8\") as file:\n"
            "        return sum(len(line.split()) for line in file)\n```",
        ),
    ]
]

# Each is (prompt, beams, length penalty).
DECODER_BEAMS = [
    ("Give me one tip for sleeping well.", 4, 1.0),
    ("Who wrote Hamlet?", 4, 1.0),
    ("Who wrote Hamlet?", 4, 0.0),
    ("Say hello in German.", 3, 2.0),
    ("Describe a cat in five words.", 2, 1.0),
    ("Is the sun a star?", 4, -1.0),
]

T5_PROMPTS = [
    "Translate to German: The house by the lake is very old.",
    "Summarize: The storm closed three roads on Monday, and schools stayed shut until the snow was cleared.",
    "Write a sentence about a dog.",
    "Answer step by step: Tom has 3 apples and buys 2 more. How many does he have?",
    "Translate to French: I would like a cup of coffee, please.",
    "Write a question about the ocean.",
]

T5_BEAMS = [(prompt, 4, 1.0) for prompt in T5_PROMPTS] + [
    (T5_PROMPTS[2], 4, 2.0),
    (T5_PROMPTS[3], 3, 0.0),
    (T5_PROMPTS[1], 2, -1.0),
]
