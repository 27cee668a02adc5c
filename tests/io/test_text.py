import pytest

from shipdet.io.text import decode_text

CHINESE_NAMES = [
    "渔船",
    "拖船",
    "执法船",
    "辽大渔12345",
    "浙岭渔",
    "闽",
    "货船",
    "琼儋渔",
    "闽A123",
    "A拖B",
    "王堃",
    "長",
]
WESTERN_NAMES = ["Café", "Müller", "Île", "Niño", "größe", "12°", "12°N", "Zoë", "São João", "Ação", "CONCEIÇÃO"]


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        *((CHINESE_NAMES, encoding) for encoding in ("utf-8", "utf-8-sig", "gbk", "utf-16", "utf-16-le")),
        (WESTERN_NAMES, "utf-8"),
        (WESTERN_NAMES, "cp1252"),
        (["ship"], "utf-16-le"),
    ],
)
def test_short_tables_decode_exactly(rng, names, encoding):
    for row_count in [1, 2, 3, 30] * 2:
        rows = (f"{index},{rng.choice(names)},{rng.uniform(5, 40):.1f}\r\n" for index in range(row_count))
        text = "id,class,length_m\r\n" + "".join(rows)
        assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize(("names", "encoding"), [(CHINESE_NAMES, "gbk"), (WESTERN_NAMES, "cp1252")])
def test_one_name_decodes_exactly(names, encoding):
    texts = [f"id,name\r\n1,{name}\r\n" for name in names]
    assert [decode_text(text.encode(encoding)) for text in texts] == texts
