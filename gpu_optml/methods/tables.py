"""The built-in Runge-Kutta pairs. A new pair is a new table here."""

from fractions import Fraction

from .pairs import Tableau


def _row(text: str) -> list[Fraction]:
    return [Fraction(entry) for entry in text.split()]


def _pair(name: str, a: list[str], b: str, embedded: str) -> Tableau:
    return Tableau(name, [[], *map(_row, a)], _row(b), _row(embedded))


# Fehlberg (1969), advancing with the fifth-order result. Its stability polynomial has real
# roots, so its short steps damp stiff modes well.
RKF45 = _pair(
    "rkf45",
    a=[
        "1/4",
        "3/32 9/32",
        "1932/2197 -7200/2197 7296/2197",
        "439/216 -8 3680/513 -845/4104",
        "-8/27 2 -3544/2565 1859/4104 -11/40",
    ],
    b="16/135 0 6656/12825 28561/56430 -9/50 2/55",
    embedded="25/216 0 1408/2565 2197/4104 -1/5 0",
)

# Bogacki and Shampine (1989). Its low degree allows the deepest leaps.
BS3 = _pair(
    "bs3",
    a=["1/2", "0 3/4", "2/9 1/3 4/9"],
    b="2/9 1/3 4/9 0",
    embedded="7/24 1/4 1/3 1/8",
)

# Dormand and Prince (1980).
DP5 = _pair(
    "dp5",
    a=[
        "1/5",
        "3/40 9/40",
        "44/45 -56/15 32/9",
        "19372/6561 -25360/2187 64448/6561 -212/729",
        "9017/3168 -355/33 46732/5247 49/176 -5103/18656",
        "35/384 0 500/1113 125/192 -2187/6784 11/84",
    ],
    b="35/384 0 500/1113 125/192 -2187/6784 11/84 0",
    embedded="5179/57600 0 7571/16695 393/640 -92097/339200 187/2100 1/40",
)

# Tsitouras (2011), published in decimals, with the error weights in place of the embedded ones.
_TSIT5_B = _row(
    "0.09646076681806523 0.01 0.4798896504144996 1.379008574103742"
    " -3.290069515436081 2.324710524099774 0"
)
_TSIT5_E = _row(
    "-0.00178001105222577714 -0.0008164344596567469 0.007880878010261995 -0.1447110071732629"
    " 0.5823571654525552 -0.45808210592918697 1/66"
)
TSIT5 = Tableau(
    "tsit5",
    a=[
        [],
        _row("0.161"),
        _row("-0.008480655492356989 0.335480655492357"),
        _row("2.8971530571054935 -6.359448489975075 4.3622954328695815"),
        _row("5.325864828439257 -11.748883564062828 7.4955393428898365 -0.09249506636175525"),
        _row(
            "5.86145544294642 -12.92096931784711 8.159367898576159 -0.071584973281401"
            " -0.028269050394068383"
        ),
        _TSIT5_B[:-1],
    ],
    b=_TSIT5_B,
    embedded=[b - e for b, e in zip(_TSIT5_B, _TSIT5_E, strict=True)],
)

PAIRS = {tableau.name: tableau for tableau in (RKF45, BS3, DP5, TSIT5)}
