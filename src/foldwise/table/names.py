"""What a column's name suggests. A name only ever supports what the values already allow."""

import re
from functools import lru_cache


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_KEYS = _set("id ids key uuid guid pk identifier")
_CODES = _set("code no nr num number ref sku serial index idx")
_ENTITIES = _set(
    "account animal author borrower buyer card case client company customer cust device donor driver employee entity "
    "family firm group guest household individual invoice item loan machine member order participant patient person "
    "player policy product record respondent row sample school seller sensor session shop speaker store student "
    "subject ticket transaction unit user vehicle vendor visitor"
)
_PLACES = _set(
    "zip zipcode zcta postcode postal post plz fips city town village county state province country region district "
    "borough municipality neighborhood neighbourhood area tract geo geohash location place zone airport origin dest "
    "destination"
)
_CALENDAR = _set("year yr month week day doy hour minute second age")
_TIMES = _set("date time timestamp ts datetime epoch dt at created updated unixtime")
_EVENTS = _set("timestamp event observed observation order sale transaction trade")
_AMOUNTS = _set(
    "amount balance budget bytes cap cost count distance gdp gross income population price quantity revenue salary "
    "sales score size total turnover value views volume weight"
)
_NO_EVENTS = _set("born dob bday maturity deadline due until valid exp")
_BEGINNINGS = ("sign", "join", "regist", "hire", "open", "first", "since", "enrol")


@lru_cache(maxsize=1024)
def _words(name: str) -> tuple[str, ...]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name).replace("#", " no ")
    words = re.findall(r"[^\W\d_]+", spaced.lower())
    joined = [(word[:-2], "id") if word.endswith("id") and word[:-2] in _ENTITIES else (word,) for word in words]
    return tuple(word for parts in joined for word in parts) or ("",)


def is_key(name: str) -> bool:
    """customer_id, idPatient, Order No, or what pandas calls a saved index."""
    words = _words(name)
    is_numbered = words[-1] in _CODES and (words[0] in ("index", "idx", "serial") or bool(_ENTITIES & {*words[-2:]}))
    return (words[-1] in _KEYS or words[0] == "id" or is_numbered or words == ("unnamed",)) and not is_calendar(name)


def is_entity(name: str) -> bool:
    """A key, or customer, or patient_name."""
    words = _words(name)
    return (
        is_key(name) or (words[0] in _ENTITIES and words[1:] in ((), ("name",), ("email",))) or words == ("username",)
    )


def is_place(name: str) -> bool:
    return not _PLACES.isdisjoint(_words(name))


def is_calendar(name: str) -> bool:
    return not _CALENDAR.isdisjoint(_words(name))


def is_year(name: str) -> bool:
    return any(word.startswith(("year", "yr")) for word in _words(name))


def is_time(name: str) -> bool:
    return not _TIMES.isdisjoint(_words(name))


def is_date(name: str) -> bool:
    words = _words(name)
    return words == ("day",) or words[-1] == "at" or not {"date", "datetime", "timestamp"}.isdisjoint(words)


def is_amount(name: str) -> bool:
    return not _AMOUNTS.isdisjoint(_words(name))


def is_event(name: str) -> bool:
    words = _words(name)
    return words in (("date",), ("time",), ("day",)) or not _EVENTS.isdisjoint(words)


def is_no_event(name: str) -> bool:
    """A date of birth or of expiry."""
    return any(word in _NO_EVENTS or "birth" in word or word.startswith("expir") for word in _words(name))


def is_beginning(name: str) -> bool:
    """The date when an entity first appeared, which its later rows repeat."""
    return any(word.startswith(_BEGINNINGS) for word in _words(name))
