"""Which marker each channel holds in each well, and which marker stains the nuclei."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import find_column, fold, listed, tidy
from gpuhet.io.images.fields import Listing, Well, channel_id, channel_order

Stains = dict[str, str]  # the marker, by channel id

_UNSTAINED = frozenset({"", "-", "--", "none", "empty", "blank", "unstained", "na", "n/a"})
# Dyes are nuclear wherever they stand in a name. DNA must stand alone, because of DNA-PK.
# CellProfiler's users start a raw image's name with Orig.
_NUCLEAR = re.compile(
    r"(?:.*[^a-z]|orig|raw)?(?:dapi|hoechst|h3334\d|h33258|draq ?5|nucblue)(?:[^a-z].*)?"
    r"|(?:sir[- ]|(?:orig|raw)_?)?(?:dna|nuc(?:lei|leus|lear)?(?: stain)?)"
)
# Short names must stand alone, or before a number or a dash: TL1A and pH3 are markers.
_TRANSMITTED = re.compile(
    r".*(?:bright[-_ ]?field|phase[-_ ]?contrast|transmitted|transmission).*"
    r"|(?:orig_?)?(?:(?:high|low)_?z_?)?"
    r"(?:bf|dic|dpc|tl|td|t-pmt|esid|trans|phc|(?:digital )?phase)"
    r"(?:[-_ ]?\d+%?|[-_ ]+(?:bf|dic|ph|phase|high|low|[hl]|t\d))*"
)
_CHANNEL_PREFIX = re.compile(r"^(?:channel|ch|[cwd])[-_ ]?0*(?=\d)")


def resolve_channel(name: object, listing: Listing) -> str | None:
    """The id of the channel that a user means: by id, by its name in the files, or as ch1."""
    ids = listing.channel_ids
    given = channel_id(name)
    if given in ids:
        return given
    named = [c for c in ids if fold(given) in (fold(c), fold(listing.channel_names.get(c, c)))]
    if len(named) == 1:
        return named[0]
    numbered = {_CHANNEL_PREFIX.sub("", fold(c)): c for c in ids}
    return numbered.get(_CHANNEL_PREFIX.sub("", fold(given)))


def well_stains(
    listing: Listing,
    mapped: Mapping[Well, Mapping[str, str]],
    channels: Mapping[str, str],
    nuclei: str | None,
    notes: list[str],
) -> dict[Well, Stains]:
    """Return the stains of the wells in `mapped`, which holds what the plate map says of each.

    Channels that the user does not name are left out, unless no marker but the nuclear is named.
    Transmitted light is no stain, whether the user or the files call it so.
    """
    keys = {*channels, *(key for stains in mapped.values() for key in stains)}
    ids = {key: resolve_channel(key, listing) for key in keys}
    for key in sorted(key for key, channel in ids.items() if channel is None):
        if key in channels or all(fold(s[key]) not in _UNSTAINED for s in mapped.values()):
            names = listing.channel_names
            known = (f"{c} ({names[c]})" if c in names else c for c in listing.channel_ids)
            raise InputError(f"The images have no channel {key!r}. They have {', '.join(known)}.")
    named: dict[Well, Stains] = {}
    for well, entry in mapped.items():
        stains = named[well] = {ids[key] or key: tidy(marker) for key, marker in entry.items()}
        for key, marker in channels.items():
            if fold(other := stains.setdefault(ids[key] or key, tidy(marker))) != fold(marker):
                raise InputError(
                    f"Channel {key} is given as {marker!r} for every well, but the plate map has "
                    f"{other!r} in well {well[1]}. Give it in one place."
                )
    transmitted: set[str] = set()
    markers = {fold(marker) for stains in named.values() for marker in stains.values()} - _UNSTAINED
    if all(
        m == fold(nuclei) or _NUCLEAR.fullmatch(m) or _TRANSMITTED.fullmatch(m) for m in markers
    ):
        in_files = _names_in_files(listing)
        # The index's word holds only for channels that the user has not named.
        transmitted = set(listing.transmitted).difference(ids.values())
        named = {well: in_files[well] | stains for well, stains in named.items()}
    elif unnamed := [c for c in listing.channel_ids if c not in ids.values()]:
        notes.append(f"No marker is named for channel {listed(unnamed)}, so it was not analysed.")
    return _spelled_alike(_without_transmitted(named, transmitted, nuclei, notes), notes)


def _names_in_files(listing: Listing) -> dict[Well, Stains]:
    """Name the channels as the files do. A well is expected to have all of its plate's."""
    on_plate: dict[str, set[str]] = defaultdict(set)
    for field in listing.fields:
        on_plate[field.plate].update(field.channel_ids)
    stains = {}
    for well in listing.wells:
        ids = sorted(on_plate[well[0]], key=channel_order)
        given = listing.channel_names | listing.well_channel_names.get(well, {})
        names = {c: tidy(given.get(c) or (f"channel{c}" if c.isdecimal() else c)) for c in ids}
        uses = Counter(map(fold, names.values()))
        stains[well] = {
            c: name if uses[fold(name)] == 1 else f"{name}_{c}" for c, name in names.items()
        }
    return stains


def _without_transmitted(
    wells: dict[Well, Stains], channels: Collection[str], nuclei: str | None, notes: list[str]
) -> dict[Well, Stains]:
    """Drop brightfield and the like, told by name or as one of `channels`, if there is a stain."""
    dropped: set[str] = set()
    stained = {}
    for well, stains in wells.items():
        light = {
            channel
            for channel, marker in stains.items()
            if (channel in channels or _TRANSMITTED.fullmatch(fold(marker)))
            and fold(nuclei) not in (fold(marker), fold(channel))
        }
        if len(light) == len(stains):
            light = set()
        dropped.update(stains[channel] for channel in light)
        stained[well] = {c: marker for c, marker in stains.items() if c not in light}
    if dropped:
        notes.append(f"{listed(sorted(dropped))} is transmitted light, and was not analysed.")
    return stained


def _spelled_alike(wells: dict[Well, Stains], notes: list[str]) -> dict[Well, Stains]:
    """Drop the unstained channels, and give each marker its first spelling."""
    spellings: dict[str, dict[str, None]] = defaultdict(dict)
    alike = {}
    for well, stains in wells.items():
        used = {c: fold(stains[c]) for c in sorted(stains, key=channel_order)}
        used = {channel: marker for channel, marker in used.items() if marker not in _UNSTAINED}
        for channel, marker in used.items():
            spellings[marker][stains[channel]] = None
            if len(twice := [c for c in used if used[c] == marker]) > 1:
                raise InputError(
                    f"In well {well[1]}, channels {' and '.join(twice)} both hold "
                    f"{stains[channel]!r}. Give them different names."
                )
        alike[well] = {channel: next(iter(spellings[marker])) for channel, marker in used.items()}
    notes += [f"{listed(s)} were taken for one marker." for s in spellings.values() if len(s) > 1]
    return alike


def nuclear_marker(nuclei: str | None, wells: Mapping[Well, Stains], listing: Listing) -> str:
    """Return the marker that `nuclei` names, or else the only one whose name says it is nuclear."""
    markers = list(dict.fromkeys(m for stains in wells.values() for m in stains.values()))
    if not markers:
        raise InputError("No channel is stained in any well that has images.")
    if nuclei is not None:
        if (marker := find_column(str(nuclei), markers)) is not None:
            return marker
        channel = resolve_channel(nuclei, listing)
        held = {stains[channel] for stains in wells.values() if channel in stains}
        if len(held) == 1:
            return held.pop()
        hint = did_you_mean(nuclei, markers) or f" The markers are {listed(markers)}."
        raise InputError(f"No channel holds the nuclear marker {nuclei!r}.{hint}")
    likely = [marker for marker in markers if _NUCLEAR.fullmatch(fold(marker))]
    if len(likely) == 1 or len(markers) == 1:
        return (likely or markers)[0]
    raise InputError(
        f"Which of {listed(likely or markers)} stains the nuclei? The names do not tell. "
        "Give it as --nuclei NAME, or as nuclei in Python and in experiment.toml."
    )
