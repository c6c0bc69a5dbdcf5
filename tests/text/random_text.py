"""Seeded text in many scripts."""

SCRIPTS = {
    "english": "abcdeABCDE'019",
    "accents": "e\u00e9E\u00c9\u0301\u0323\u0307\u030c\u00df\u1e9e\u0130\u0131\u01f0j\u0149\u00b4",
    "ligatures": "\ufb01\ufb03\ufb06\u01c5\u0132\u00bd\u2122\u2116\u2103\u2474\u337f\u1d2c",
    "full-width": "\uff21\uff41\uff11\uff07\uff0c\uff76\uff9e",
    "greek": "\u03a3\u03c3\u03c2\u0391\u0390\u1fb3\u1fbc\u0345\u1f80\u0308\u037e",
    "hindi": "\u0915\u0928\u093c\u093f\u0947\u094d\u0902\u0958\u0964",
    "thai": "\u0e01\u0e2a\u0e31\u0e35\u0e33\u0e48\u0e38\u0e4d\u0e5a",
    "chinese": "我用打电话\u3002\u304b\u3099\U00020000",
    "korean": "\u1100\u1161\u11a8\uac00\u3131",
    "arabic": "\u0627\u0644\u064e\u0653\ufefb\u060c",
    "zero-width": "a\u200b\u200c\u200d\u2060\ufeff\u00ad",
    "punctuation": "a.,-'\u2019\"<>@#\u2026\u00a0\u3000\t",
}


def random_word(generator, characters):
    return "".join(generator.choices(characters, k=generator.randint(1, 6)))


def random_text(generator):
    """Up to five words, over two scripts."""
    characters = "".join(generator.sample(list(SCRIPTS.values()), 2))
    return " ".join(random_word(generator, characters) for _ in range(generator.randint(0, 5)))
