"""Reader for NHTSA's National Motor Vehicle Crash Causation Survey, which has one XML file per crash."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import pandas as pd
from defusedxml import ElementTree

from textrisk_tf.atomic_io import PathLike
from textrisk_tf.errors import InputError

MAX_XML_BYTES = 20_000_000
MAX_XML_DEPTH = 100
_INJURY_CODES = {"K", "A", "B", "C", "U"}


def read_nmvccs(folder: PathLike) -> pd.DataFrame:
    """Read the crash reports of NHTSA's NMVCCS, which are the HAN paper's data.

    Args:
        folder: A directory with one XML file per case. It is searched recursively.

    Returns:
        A row for each case, with `case_id`, `summary`, `vehicles`, `people` and `injured`.
    """
    paths = sorted(path for path in Path(folder).rglob("*") if _is_case_file(path))
    if not paths:
        raise InputError(f"There are no .xml files in '{folder}'.")
    cases: dict[str, dict[str, Any]] = {}
    for path in paths:
        case = _read_case(path)
        if cases.setdefault(case["case_id"], case) != case:
            raise InputError(f"'{path}' differs from another file of case {case['case_id']}. Remove one of them.")
    return pd.DataFrame([cases[case_id] for case_id in sorted(cases)])


def _is_case_file(path: Path) -> bool:
    return path.suffix.lower() == ".xml" and not path.name.startswith(".") and path.is_file()


def _read_case(path: Path) -> dict[str, Any]:
    case = _parse_xml(path)
    case_id = case.get("CaseID", "").strip()
    vehicle_count = case.get("NumOfVehicle", "").strip()
    if case.tag != "Case" or not case_id or not vehicle_count.isdecimal() or len(vehicle_count) > 4:
        raise InputError(f"'{path}' is not an NMVCCS case: it needs a Case element with CaseID and NumOfVehicle.")
    summary = case.find("NMVCCS/Crash/CRASH/XML_CASESUMMARY/SUMMARY")
    occupants = case.findall("NMVCCS/Occupant/OccupantByVehicle/OCCUPANT")
    # "U - Injury, severity unknown" is an injury; "Unknown if Injured" is not.
    severity_codes = [(occupant.findtext(".//KABCOU") or "").partition("-")[0].strip() for occupant in occupants]
    return {
        "case_id": case_id,
        "summary": "" if summary is None else "".join(summary.itertext()),
        "vehicles": int(vehicle_count),
        "people": len(occupants),
        "injured": sum(code in _INJURY_CODES for code in severity_codes),
    }


def _parse_xml(path: Path) -> Element:
    if path.stat().st_size > MAX_XML_BYTES:
        raise InputError(f"'{path}' is larger than {MAX_XML_BYTES:,} bytes, the limit for a case.")
    depth = 0
    try:
        with path.open("rb") as file:
            events = ElementTree.iterparse(file, ("start", "end"))
            for event, _ in events:
                depth += 1 if event == "start" else -1
                if depth > MAX_XML_DEPTH:
                    break
            else:
                return events.root
    except (SyntaxError, ValueError, LookupError) as error:
        raise InputError(f"'{path}' is not plain, well-formed XML: {error}.") from error
    raise InputError(f"'{path}' nests elements more than {MAX_XML_DEPTH} deep, the limit for a case.")
