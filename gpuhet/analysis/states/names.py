"""Name each state by the markers that set it apart."""


def name_states(markers, levels, spreads):
    names = []
    for state, own in enumerate(levels):
        top = sorted(range(len(markers)), key=lambda m: -abs(own[m]))[:3]
        name = " ".join(f"{markers[m]}{'+' if own[m] > 0 else '-'}" for m in top)
        names.append(name if name not in names else f"{name} ({state})")
    return tuple(names)
