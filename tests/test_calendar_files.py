"""PBS's holidays and dedicated-time files, and the command that stands in for the second."""

import os
from datetime import date

import pytest

from rota.engine import almanac
from rota.engine.scheduler.hours.prime import PrimeTime
from rota.errors import RotaError
from rota.events.config import CalendarConfig, HolidayTable, PrimeHours, WindowConfig

HOLIDAYS = """\
* Comments begin with a star.
YEAR 2028
  weekday 0600 1730
  friday 2200 0100
  saturday all none
  sunday none all
0 ignored
1 Jan 1 New Year's Day
366 Dec 31 Silvester  # In a leap year.
"""
WINDOW = "03/01/2027 16:00 3/1/27 19:00\n"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "file"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


def test_the_samples_load(shared_data):
    folder = shared_data / "samples" / "calendar"
    table = almanac.read_holidays(str(folder / "holidays-2017"))
    prime = PrimeTime(CalendarConfig(), table)
    assert (table.year, len(table.days), prime.hours[0]) == (2017, 10, (6 * 60, 17 * 60 + 30))
    assert prime.is_holiday(date(2017, 7, 4))
    assert "is for 2017" in almanac.stale_year("f", table, date(2027, 1, 1))
    assert almanac.read_holidays(str(folder / "holidays-default")) == HolidayTable()
    assert almanac.read_dedicated_times(str(folder / "dedicated_time")) == (
        WindowConfig("1998-04-15T12:00:00", "1998-04-15T15:30:00"),
        WindowConfig("1998-04-15T16:00:00", "1998-04-15T16:40:00"),
    )


@pytest.mark.parametrize(
    "content",
    [
        HOLIDAYS,
        b"\xef\xbb\xbf" + HOLIDAYS.upper().replace(" ", "\t").replace("\n", "\r\n\r\n").encode(),
        HOLIDAYS.replace("Silvester", "Saint-Sylvestre à minuit").encode("latin-1"),
    ],
    ids=["plain", "windows", "latin-1"],
)
def test_a_holidays_file(saved, content):
    hours = [(360, 1050)] * 4 + [(1320, 60), (0, 1440), (0, 0)]
    prime = tuple(PrimeHours(day, *span) for day, span in enumerate(hours))
    assert almanac.read_holidays(saved(content)) == HolidayTable(2028, (1, 366), prime)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("\n367 Dec 32", "file:2: expected a day of the year from 1 to 366"),
        ("Jan 1", "not 'jan'"),
        ("-1", "not '-1'"),
        ("weekday 0600", "`0600 1730`"),
        ("weekday 0600 2500", "`0600 1730`"),
        ("1".encode("utf-16"), "is not UTF-8 text"),
        ("\n" * 2**21, "at most 1048576 bytes"),
    ],
    ids=range(7),
)
def test_a_bad_holidays_file(saved, content, words):
    with pytest.raises(RotaError) as caught:
        almanac.read_holidays(saved(content))
    assert words in str(caught.value)


def test_what_is_not_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name in ("missing", "", "pipe"):
        with pytest.raises(RotaError, match=r"cannot read|not a regular file"):
            almanac.read_holidays(str(tmp_path / name))


def test_dedicated_times_may_name_hosts_and_use_iso_dates(saved):
    content = WINDOW + "2027-03-01 16:00 2027-03-01 19:00 n[1-2]\n"
    times = ("2027-03-01T16:00:00", "2027-03-01T19:00:00")
    expected = (WindowConfig(*times), WindowConfig(*times, "n[1-2]"))
    assert almanac.read_dedicated_times(saved(content)) == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("24/12/2027 16:00 24/12/2027 19:00", "MM/DD/YYYY HH:MM, not '24/12/2027 16:00'"),
        ("03/01/2027 16:00 03/01/2027 15:00", "ends before it starts"),
        ("03/01/2027 16:00", "file:1: expected MM/DD/YYYY HH:MM MM/DD/YYYY HH:MM"),
        (WINDOW.strip() + " n[2-1]", "must ascend"),
        (WINDOW * 2001, "2000 windows"),
    ],
    ids=range(5),
)
def test_bad_dedicated_times(saved, content, words):
    with pytest.raises(RotaError) as caught:
        almanac.read_dedicated_times(saved(content))
    assert words in str(caught.value)


def test_the_command_may_succeed_fail_or_hang(monkeypatch):
    assert len(almanac.fetch_dedicated_times(f"echo {WINDOW}")) == 1
    with pytest.raises(RotaError, match="failed with status 3: no database"):
        almanac.fetch_dedicated_times("echo no database >&2; exit 3")
    monkeypatch.setattr(almanac, "COMMAND_TIMEOUT_S", 0.1)
    with pytest.raises(RotaError, match=r"did not end within 0\.1 s"):
        almanac.fetch_dedicated_times("sleep 60")
