"""What sentence-transformers gives for the texts below. Vectors are little-endian 16-bit floats, in base64."""

import base64

from sentence_transformers import CrossEncoder, SentenceTransformer

TEXTS = [
    "The ferry leaves at six, unless the wind turns.",
    "a",
    "Why?",
    "WHERE IS MY ORDER?!?! It's been THREE weeks...",
    "Le café était fermé à cause de la grève.",
    "Über den Wolken muß die Straße größer sein.",
    "El niño comió piña en São Paulo.",
    "Příliš žluťoučký kůň běžel přes louku.",
    "İstanbul'da ılık bir akşam.",
    "Η θάλασσα ήταν ΓΑΛΑΖΙΟΣ καθρέφτης.",
    "Поезд опоздал на ёлку в Йошкар-Оле.",
    "東京は今日も雨です。傘を忘れないでください。",
    "我们明天去北京看长城。",
    "서울의 밤은 아름답다.",
    "मुझे हिन्दी पढ़ना पसंद है।",
    "وصل القطار متأخراً إلى المحطة.",
    "הרכבת הגיעה בַּזְּמַן.",
    "ฉันชอบกินข้าวผัด",
    "Tôi muốn đặt một bàn cho hai người.",
    "Loved it 😍😍 would buy again 👍🏽",
    "def area(r):\n    return 3.14159 * r ** 2  # circle",
    "SELECT id, COUNT(*) FROM orders WHERE total >= 100 GROUP BY id;",
    '{"sku": "A-1093", "qty": 12, "tags": ["fragile", "gift"]}',
    "https://example.org/docs/v2?lang=en&page=14#install",
    "write to help@example.com or call +1 (555) 010-9999",
    "$1,299.99 less 15% is €1.020,50 or so; 3/4 of £80",
    "2031-04-05T17:30:00Z, 5 April, 04/05/31",
    "  leading, trailing   and   doubled spaces  ",
    "tabs\tand\r\nline\nbreaks\u00a0and\u2003wide\u3000spaces",
    "zero\u200bwidth and soft\u00adhyphen",
    "“Curly quotes” — and dashes – aren’t ASCII…",
    "ﬁne ligatures, Ｆｕｌｌｗｉｄｔｈ and x² + ½",
    "e\u0301le\u0300ve, with its accents apart",
    "pneumonoultramicroscopicsilicovolcanoconiosis is antidisestablishmentarian",
    "The gene reads " + "acgt" * 40 + " in the sample.",
    "snake_case camelCase kebab-case ##hashes @handle",
    "<p>Some <b>bold</b> &amp; <a href='x'>linked</a> text</p>",
    "# Title\n\n- one\n- two\n\n| a | b |\n|---|---|",
    "∀x ∈ ℝ: √(x²) = |x| ≥ 0 → ∞",
    "The patient was given 2.5 mg/kg of the drug twice daily for ten days.",
    "The tenant shall return the keys no later than noon on the last day of the term.",
    "Fold the egg whites in gently, and bake until a knife comes out clean.",
    "Interest rates rose for a third quarter, and mortgage lending slowed.",
    "The keeper saved two penalties in the final.",
    "Glaciers carve valleys as they move, a few metres in a year.",
    "no no no no no no no no no no no no",
    "!!! ??? ... --- ***",
    "0 1 1 2 3 5 8 13 21 34 55 89 144",
    " ".join(f"Crate {n} went to shed {n * 7 % 13}." for n in range(28)),
    " ".join(f"On day {n} the river rose again." for n in range(90)),
]

QUESTIONS = [
    "How long does the ferry take?",
    "what should I do with the egg whites",
    "Quand le café est-il fermé ?",
    "dosage of the drug",
    " ".join(["Which shed did the crates go to, and when did the river rise?"] * 30),
]
DOCUMENTS = [TEXTS[at] for at in (0, 3, 4, 20, 25, 39, 40, 41, 42, 43, 44, 48, 49)] + ["The crossing takes ninety minutes."]


def vectors(source, texts):
    model = SentenceTransformer(source, device="cpu", model_kwargs={"dtype": "float32"})
    cases = []
    for text in texts:
        vector = base64.b64encode(model.encode(text).astype("<f2").tobytes()).decode()
        tokens = model.tokenizer.encode(text, truncation=True, max_length=model.max_seq_length)
        cases.append({"text": text, "tokens": len(tokens), "vector": vector})
    return cases


def rankings(source):
    model = CrossEncoder(source, device="cpu")
    scores = lambda query: [round(float(model.predict([(query, each)])[0]), 4) for each in DOCUMENTS]
    return [{"query": query, "scores": scores(query)} for query in QUESTIONS]


def results(paths):
    folders = paths["encoders"]
    return {
        "documents": DOCUMENTS,
        "all-MiniLM-L6-v2": vectors("sentence-transformers/all-MiniLM-L6-v2", TEXTS),
        "ms-marco-MiniLM-L6-v2": rankings("cross-encoder/ms-marco-MiniLM-L6-v2"),
        "xlm-roberta-cls": vectors(folders["xlm-roberta-cls"], TEXTS),
        "xlm-roberta-ranks": rankings(folders["xlm-roberta-ranks"]),
        **{name: vectors(folders[name], [TEXTS[at] for at in (0, 1, 11, 20, 48)]) for name in ("smollm2-last", "smollm2-mean")},
    }
