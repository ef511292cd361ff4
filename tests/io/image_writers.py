"""One experiment, written as each instrument, tool and container would write it."""

import itertools
import uuid
from dataclasses import dataclass

import cv2
import numpy as np
import pytest
import tifffile

from tests.io.microscope_files import lif_series, write_czi, write_lif, write_nd2

MARKERS = ("DAPI", "GFP", "Cy5")
GUID = "A52B1177-9DC7-4534-9623-9DCA396EFA00"


@dataclass
class Experiment:
    wells: list
    pixels: np.ndarray  # well, site, time, channel, z, y, x

    @classmethod
    def random(cls, seed):
        rng = np.random.default_rng(seed)
        places = sorted(rng.choice(96, rng.integers(2, 4), replace=False))
        wells = [f"{'ABCDEFGH'[n // 12]}{n % 12 + 1:02d}" for n in places]
        sizes = (len(wells), *rng.integers(1, 3, 2), rng.integers(2, 4), rng.integers(1, 3))
        shape = (*sizes, *rng.integers(12, 20, 2))
        return cls(wells, rng.integers(1, 4096, shape, np.uint16))

    @property
    def markers(self):
        return list(MARKERS[: self.pixels.shape[3]])

    def positions(self):
        """Yield well, site (from 1) and its pixels by time, channel and z."""
        for w, s in np.ndindex(self.pixels.shape[:2]):
            yield self.wells[w], s + 1, self.pixels[w, s]

    def planes(self):
        """Yield what a name can say about each plane, all counted from 1, and the plane."""
        for well, site, stack in self.positions():
            row, column = ord(well[0]) - ord("A") + 1, int(well[1:])
            for t, c, z in np.ndindex(stack.shape[:3]):
                place = {"well": well, "letter": well[0], "row": row, "column": column, "s": site}
                place |= {"number": 12 * (row - 1) + column, "marker": MARKERS[c], "guid": GUID}
                yield place | {"t": t + 1, "c": c + 1, "z": z + 1}, stack[t, c, z]


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".png":
        cv2.imwrite(path, image)
    else:
        tifffile.imwrite(path, image, **({"metadata": None} | options))


def hyperstack(path, stack):
    save(path, stack.swapaxes(1, 2), imagej=True, metadata={"axes": "TZCYX"})


NAMED_PLANES = {
    "Opera Phenix": "Images/r{row:02d}c{column:02d}f{s:02d}p{z:02d}-ch{c}sk{t}fk1fl1.tiff",
    "Harmony 8": "images/r{row:02d}c{column:02d}/r{row:02d}c{column:02d}f{s:02d}p{z:02d}"
    "-ch{c:02d}t{t:02d}.tiff",
    "Yokogawa": "P_{well}_T{t:04d}F{s:03d}L01A{c:02d}Z{z:02d}C{c:02d}.tif",
    "CQ1": "Image/W{number:04d}F{s:04d}T{t:04d}Z{z:03d}C{c}.tif",
    "ImageXpress": "TimePoint_{t}/ZStep_{z}/P_{well}_s{s}_w{c}{guid}.TIF",
    "ImageXpress HCS.ai": "experiment_z_stack/timepoint{t}/P_t{t}_{well}_s{s}_w{c}_z{z}.tif",
    "EVOS": "scan_Plate_R_p{t:02d}_z{z:02d}_0_{well}f{s:02d}d{c}.TIF",
    "ArrayScan": "ZStep_{z}/AS_i3t{t:03d}{well}f{s:02d}d{c}.TIF",
    "IN Cell": "{letter} - {column}(fld {s} wv {c} z {z} time {t} - 0ms).tif",
    "IN Cell, renamed": "{letter}_{column}_fld_{s}_wv_{c}_z_{z}_time_{t}.tif",
    "IN Cell 7": "{letter}_{column:02d}_f{s}_c{c}_xUV_m{marker}_z{z}_t{t}.tif",
    "ScanR": "data/{letter}{column}--W{number:05d}--P{s:05d}--Z{z:05d}--T{t:05d}--{c}.tif",
    "Micro-Manager": "{well}-Site_{s}/img_channel00{c}_position000_time00000000{t}_z00{z}.tif",
}
# Other versions of the same planes that the instrument saves. Their pixels must not be read.
SAVED_BESIDE = {
    "CQ1": ["Projection/W{number:04d}F{s:04d}T{t:04d}Z000C{c}.tif"],
    "ImageXpress": [
        "TimePoint_{t}/ZStep_0/P_{well}_s{s}_w{c}{guid}.TIF",
        "TimePoint_{t}/P_{well}_s{s}_w{c}{guid}.TIF",
        "TimePoint_{t}/P_{well}_s{s}_w{c}_thumb{guid}.TIF",
    ],
    "ImageXpress HCS.ai": [
        "experiment/timepoint{t}/P_t{t}_{well}_s{s}_w{c}_z0.tif",
        "experiment_montage/timepoint{t}/P_t{t}_{well}_s0_w{c}_z0.tif",
    ],
    "EVOS": [
        "scan_Plate_D_p{t:02d}_z{z:02d}_0_{well}f{s:02d}d{c}.TIF",
        "scan_Plate_M_p{t:02d}_z{z:02d}_0_{well}f{s:02d}.TIF",
        "scan_Plate_TR_p{t:02d}_z{z:02d}_0_{well}f00d{c}.TIF",
        "scan_Plate_R_p{t:02d}_0_{well}f{s:02d}d{c}.TIF",
    ],
    "Yokogawa": ["DC_DCAM#1_CAM3.tif", "SC_BP445-45_20x_M01_CH01.tif"],
}


def named_planes(layout):
    def write(folder, experiment):
        for place, plane in experiment.planes():
            save(folder / NAMED_PLANES[layout].format(**place), plane)
            for other in SAVED_BESIDE.get(layout, ()):
                save(folder / other.format(**place), plane + 5000)
        if layout == "CQ1":
            (folder / "MeasurementResult.ome.xml").write_text('<OME><Plate Columns="12"/></OME>')

    return write


def tinted_pngs(folder, experiment):
    tints = np.array([[1, 0, 0], [0, 1, 0], [0, 0.5, 1]])
    for place, plane in experiment.planes():
        tinted = np.rint(plane[..., None] * tints[place["c"] - 1]).astype(np.uint16)
        save(folder / "{c}/V_{number}_{s}_00d{t:02d}h00m_z{z}.png".format(**place), tinted)
    return "{channel}/*_{well96}_{site}_{time}_z{z}.png"


def unlabelled_z_pages(folder, experiment):
    for well, site, stack in experiment.positions():
        for t, c in np.ndindex(stack.shape[:2]):
            save(folder / f"{well}_s{site}_t{t}_{c}.tif", stack[t, c])
    return "{well}_s{site}_t{time}_{channel}.tif#{z}"


def imagej_files(folder, experiment):
    for well, site, stack in experiment.positions():
        hyperstack(folder / f"{well}_s{site}.tif", stack)
        hyperstack(folder / f"MAX_{well}_s{site}.tif", stack[:, :, :1])


def ome_pyramids_with_thumbnails(folder, experiment):
    for well, site, stack in experiment.positions():
        with tifffile.TiffWriter(folder / f"{well}_s{site}.ome.tif") as tiff:
            tiff.write(stack[0, 0, 0, :5, :7], metadata={"axes": "YX", "Name": "label image"})
            described = {"axes": "TCZYX", "Channel": {"Name": experiment.markers}}
            tiff.write(stack, subifds=1, photometric="minisblack", metadata=described)
            tiff.write(stack[..., ::2, ::2], subfiletype=1, photometric="minisblack")
            tiff.write(stack[..., ::2, ::2], photometric="minisblack", metadata=described)


def tiffs_of_several_series(folder, experiment):
    for well, sites in zip(experiment.wells, experiment.pixels, strict=True):
        with tifffile.TiffWriter(folder / f"{well}.tif") as tiff:
            for stack in sites:
                tiff.write(stack, photometric="minisblack", metadata={"axes": "TCZYX"})


def tiffs_with_a_position_axis(folder, experiment):
    for well, sites in zip(experiment.wells, experiment.pixels, strict=True):
        save(folder / f"{well}.tif", sites, photometric="minisblack", metadata={"axes": "RTCZYX"})


def _ome_image(number, name, stack, markers, tiff_data):
    sizes = " ".join(f'Size{axis}="{n}"' for axis, n in zip("TCZYX", stack.shape, strict=True))
    channels = "".join(f'<Channel Name="{m}" SamplesPerPixel="1"/>' for m in markers)
    return (
        f'<Image ID="Image:{number}" Name="{name}"><Pixels DimensionOrder="XYZCT" Type="uint16" '
        f"{sizes}>{channels}{tiff_data}</Pixels></Image>"
    )


def _ome(content, file=""):
    return (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
        f'UUID="{_urn(file)}">{content}</OME>'
    )


def _urn(file):
    return uuid.uuid5(uuid.NAMESPACE_URL, file).urn


def _ome_plate(experiment):
    numbers, wells = itertools.count(), ""
    for well, sites in zip(experiment.wells, experiment.pixels, strict=True):
        samples = "".join(
            f'<WellSample><ImageRef ID="Image:{next(numbers)}"/></WellSample>' for _ in sites
        )
        wells += f'<Well Row="{ord(well[0]) - 65}" Column="{int(well[1:]) - 1}">{samples}</Well>'
    return f"<Plate>{wells}</Plate>"


def _pages(path, stack, xml):
    save(path, stack.reshape(-1, *stack.shape[-2:]), photometric="minisblack", description=xml)


def ome_in_one_file(names):
    def write(folder, experiment):
        content = "" if names else _ome_plate(experiment)
        for number, (well, site, stack) in enumerate(experiment.positions()):
            count = np.prod(stack.shape[:3])
            name = names.format(well=well, row=well[0], column=int(well[1:]), site=site)
            data = f'<TiffData IFD="{number * count}" PlaneCount="{count}"/>'
            content += _ome_image(number, name, stack, experiment.markers, data)
        _pages(folder / "screen.ome.tif", experiment.pixels, _ome(content))

    return write


def ome_set(header):
    """A file for each position, as Micro-Manager writes. `header` says who holds the OME-XML."""

    def write(folder, experiment):
        files, content = {}, ""
        for number, (well, site, stack) in enumerate(experiment.positions()):
            name = f"run_MMStack_{well[0]}{int(well[1:])}-Site_{site - 1}"
            file = f"{name}.ome.tif"
            files[file] = stack
            data = (
                f'<TiffData IFD="0" PlaneCount="{np.prod(stack.shape[:3])}">'
                f'<UUID FileName="{file}">{_urn(file)}</UUID></TiffData>'
            )
            content += _ome_image(number, name, stack, experiment.markers, data)
        keeper = next(iter(files)) if header == "first" else "run.companion.ome"
        if header == "companion":
            (folder / keeper).write_text(_ome(content, keeper))
        for file, stack in files.items():
            pointer = f'<BinaryOnly MetadataFile="{keeper}" UUID="{_urn(keeper)}"/>'
            is_whole = header == "each" or file == keeper
            _pages(folder / file, stack, _ome(content if is_whole else pointer, file))

    return write


def ome_file_per_channel(folder, experiment):
    for well, site, stack in experiment.positions():
        files = [f"{well}_s{site}_{c}.ome.tif" for c in range(stack.shape[1])]
        depth = stack.shape[2]
        data = "".join(
            f'<TiffData FirstT="{t}" FirstC="{c}" IFD="{t * depth}" PlaneCount="{depth}">'
            f'<UUID FileName="{files[c]}">{_urn(files[c])}</UUID></TiffData>'
            for t, c in np.ndindex(stack.shape[:2])
        )
        for c, file in enumerate(files):
            xml = _ome(_ome_image(0, "", stack, experiment.markers, data), file)
            _pages(folder / file, stack[:, c], xml)
    return "{well}_s{site}_{channel}.ome.tif"


def zarr_plate(version, numeric):
    def write(folder, experiment):
        zarr = pytest.importorskip("zarr")

        def describe(group, **attributes):
            group.attrs.update({"ome": attributes} if version == 3 else attributes)

        for store, offset in (("screen.zarr", 0), ("screen_mip.zarr", 5000)):
            root, wells = zarr.open_group(folder / store, mode="w", zarr_format=version), []
            for well, sites in zip(experiment.wells, experiment.pixels + offset, strict=True):
                row, column = ord(well[0]) - ord("A"), int(well[1:]) - 1
                path = f"{row}/{column}" if numeric else f"{well[0]}/{well[1:]}"
                wells.append({"path": path, "rowIndex": row, "columnIndex": column})
                images = {str(s): stack for s, stack in enumerate(sites)}
                images = {} if offset else images | {"0_illum_corr": sites[0] + 5000}
                describe(root.require_group(path), well={"images": [{"path": n} for n in images]})
                for name, stack in images.items():
                    image = root.require_group(f"{path}/{name}")
                    image.create_array("0", data=stack, chunks=stack.shape)
                    describe(image, multiscales=[{"datasets": [{"path": "0"}]}])
            describe(root, plate={"wells": wells})

    return write


def czi_plate(folder, experiment):
    for well, tiles in zip(experiment.wells, experiment.pixels, strict=True):
        blocks = [
            (tiles[m, t, c, z], (0, 100 * m), {"T": t, "C": c, "Z": z})
            for m, t, c, z in np.ndindex(tiles.shape[:4])
        ]
        write_czi(folder / f"{well}.czi", blocks, experiment.markers)


def lif_plate(folder, experiment):
    series = (
        lif_series(f"{well[0]}/{int(well[1:])}", "MTCZYX", sites, experiment.markers)
        for well, sites in zip(experiment.wells, experiment.pixels, strict=True)
    )
    write_lif(folder / "screen.lif", *series)


def nd2_plate(folder, experiment):
    points = [(f"{well}_{site}", 0, 0) for well, site, _ in experiment.positions()]
    frames = experiment.pixels.transpose(2, 0, 1, 4, 3, 5, 6)
    loops = {"times": len(frames), "depth": frames.shape[3]}
    frames, channels = frames.reshape(-1, *frames.shape[4:]), dict.fromkeys(experiment.markers, 1)
    write_nd2(folder / "screen.nd2", frames, points, channels=channels, **loops)


def file_list(folder, experiment):
    header = [f"{kind}_{m}" for m in experiment.markers for kind in ("FileName", "PathName")]
    rows = {}
    for number, (place, plane) in enumerate(experiment.planes()):
        save(folder / f"pictures/{number}.tif", plane)
        key = "{well},{s},{t},{z}".format(**place)
        rows[key] = rows.get(key, key) + f",{number}.tif,pictures"
    places = "Metadata_Well,Metadata_Site,Metadata_Time,Metadata_Z"
    (folder / "load_data.csv").write_text("\n".join([",".join([places, *header]), *rows.values()]))


WRITERS = {
    **{layout: named_planes(layout) for layout in NAMED_PLANES},
    "tinted PNG": tinted_pngs,
    "unlabelled z pages": unlabelled_z_pages,
    "ImageJ": imagej_files,
    "OME pyramids": ome_pyramids_with_thumbnails,
    "TIFF series": tiffs_of_several_series,
    "TIFF position axis": tiffs_with_a_position_axis,
    "OME plate": ome_in_one_file(""),
    "OME, Nikon's names": ome_in_one_file("{well}_{site:04d}"),
    "OME, Zeiss's names": ome_in_one_file("P{site}-{row}{column}"),
    "OME, Bio-Formats' names": ome_in_one_file("x; Well {row}{column}, Field {site} (Spot 1)"),
    "OME set": ome_set("each"),
    "OME set, header in the first": ome_set("first"),
    "OME set with a companion": ome_set("companion"),
    "OME file per channel": ome_file_per_channel,
    "Zarr 2": zarr_plate(2, numeric=False),
    "Zarr 3, numeric wells": zarr_plate(3, numeric=True),
    "CZI": czi_plate,
    "LIF": lif_plate,
    "ND2": nd2_plate,
    "file list": file_list,
}
