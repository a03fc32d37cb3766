"""Makes matplotlib draw Chinese, Japanese, Korean and emoji, whichever font the code asks for.

A setting would not last: seaborn's themes and matplotlib's styles replace the list of fonts. Every
Python loads this module, so it does nothing until matplotlib is imported.
"""

from sandbar_imports import after_import

CJK = "Noto Sans CJK JP"
FALLBACKS = ["DejaVu Sans", CJK, "Symbola"]

# Fonts that code from other systems asks for, by the font that stands in for them. matplotlib sees
# only the first face of Noto's collection, which has every glyph of the others.
STAND_INS = {
    "Liberation Sans": ["Arial", "Helvetica"],
    "Liberation Serif": ["Times New Roman", "Times"],
    "Liberation Mono": ["Courier New"],
    CJK: [
        *(f"Noto Sans CJK {region}" for region in ("SC", "TC", "HK", "KR")),
        *("SimHei", "Microsoft YaHei", "Microsoft JhengHei", "PingFang SC", "Heiti TC"),
        *("WenQuanYi Micro Hei", "WenQuanYi Zen Hei", "Arial Unicode MS"),
        *("MS Gothic", "Yu Gothic", "Meiryo", "Malgun Gothic", "NanumGothic"),
    ],
    "Noto Serif CJK JP": ["Noto Serif CJK SC", "SimSun"],
}


def add_fonts(font_manager):
    import dataclasses

    manager = font_manager.fontManager
    installed = {font.name for font in manager.ttflist}
    manager.ttflist += [
        dataclasses.replace(font, name=name)
        for font in manager.ttflist
        for name in STAND_INS.get(font.name, ())
        if name not in installed
    ]

    # It is private, so a release that the user installs may lack it.
    find_fonts = getattr(manager, "_find_fonts_by_props", None)
    if not find_fonts:
        return

    def find_with_fallbacks(properties, *args, **kwargs):
        found = find_fonts(properties, *args, **kwargs)
        for family in filter(installed.__contains__, FALLBACKS):
            fallback = font_manager.FontProperties._from_any(properties).copy()
            fallback.set_family(family)
            found.append(manager.findfont(fallback))
        return list(dict.fromkeys(found))

    manager._find_fonts_by_props = find_with_fallbacks


after_import("matplotlib.font_manager", add_fonts)
