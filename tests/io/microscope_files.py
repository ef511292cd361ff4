"""Small files in the microscopes' own formats, which the formats' real libraries open."""

import json
import struct

import numpy as np
import pytest
import tifffile


def write_czi(path, blocks, channels=("DAPI", "GFP"), scenes=""):
    """`blocks` holds pixels, (y, x) and coordinates. A channel is a name, or a name and its XML."""
    czi = pytest.importorskip("pylibCZIrw.czi")
    with czi.create_czi(str(path)) as file:
        for pixels, (y, x), at in blocks:
            plane = {axis: n for axis, n in at.items() if axis != "S"}
            file.write(np.atleast_3d(pixels), location=(x, y), plane=plane, scene=at.get("S", 0))
        file.write_metadata(document_name="x" * 3000)
    pairs = [(channel, "") if isinstance(channel, str) else channel for channel in channels]
    listed = "".join(f'<Channel Name="{name}">{said}</Channel>' for name, said in pairs)
    xml = (
        "<ImageDocument><Metadata><Information><Image><Dimensions>"
        f"<Channels>{listed}</Channels><S><Scenes>{scenes}</Scenes></S></Dimensions></Image>"
        '</Information><Scaling><Items><Distance Id="X"><Value>5e-7</Value></Distance></Items>'
        "</Scaling></Metadata></ImageDocument>"
    ).encode()
    # The library cannot write scenes or contrast methods, so this takes the place of its XML.
    content = path.read_bytes()
    start, end = content.index(b"<ImageDocument"), content.index(b"</ImageDocument>") + 16
    path.write_bytes(content[:start] + xml.ljust(end - start) + content[end:])


def lif_series(name, axes, pixels, colours=("Blue", "Green"), attachments="", stored=None):
    """Return a series' XML, with {} for the name of its block, and the bytes of that block."""
    pixels = np.ascontiguousarray(pixels)
    steps, codes = dict(zip(axes, pixels.strides, strict=True)), "?XYZTλA??ΛM"
    channels = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" Min="0" Max="1" '
        f'NameOfMeasuredQuantity="" Unit="" LUTName="{colour}" IsLUTInverted="0" '
        f'BytesInc="{number * steps.get("C", 0)}" BitInc="0"/>'
        for number, colour in enumerate(colours)
    )
    dimensions = "".join(
        f'<DimensionDescription DimID="{codes.index(axis)}" NumberOfElements="{size}" Origin="0" '
        f'Length="{5e-7 * (size - 1)}" Unit="m" BytesInc="{steps[axis]}" BitInc="0"/>'
        for axis, size in zip(axes, pixels.shape, strict=True)
        if axis != "C"
    )
    data = pixels[:stored].tobytes()
    xml = (
        f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
        f"<Dimensions>{dimensions}</Dimensions></ImageDescription>{attachments}</Image></Data>"
        f'<Memory Size="{len(data)}" MemoryBlockID="{{}}"/></Element>'
    )
    return xml, data


def write_lif(path, *series):
    """No library writes LIF: it is an XML header and a block of pixels for each series."""
    pytest.importorskip("liffile")
    elements, blocks = "", b""
    for number, (xml, data) in enumerate(series):
        elements += xml.format(block := f"MemBlock_{number}")
        blocks += struct.pack("<IIBQBI", 0x70, 0, 0x2A, len(data), 0x2A, len(block))
        blocks += block.encode("utf-16-le") + data
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Data/>'
        f"<Children>{elements}</Children></Element></LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml))
    path.write_bytes(header + xml.encode("utf-16-le") + blocks)


def _variant(name, value):
    """One entry of Nikon's binary metadata. A list's items have no names."""
    label = (name + "\0").encode("utf-16-le")

    def head(kind):
        return bytes([kind, len(label) // 2]) + label

    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else [("", item) for item in value]
        body = b"".join(_variant(*item) for item in items)
        length = len(head(11)) + 12 + len(body)
        return head(11) + struct.pack("<IQ", len(value), length) + body + bytes(8 * len(value))
    if isinstance(value, str):
        return head(8) + (value + "\0").encode("utf-16-le")
    kind, form = {bool: (1, "?"), int: (3, "<I"), float: (6, "<d")}[type(value)]
    return head(kind) + struct.pack(form, value)


def write_nd2(path, frames, points, *, times=1, depth=1, channels=None):
    """`frames` is (frame, channel, y, x), and `points` holds names with a y and x in pixels.

    The loops are over time, points and depth. `channels` gives each name its modality mask.
    """
    pytest.importorskip("nd2")
    count, n_channels, height, width = frames.shape
    channels = channels or {"DAPI": 1, "GFP": 1}
    places = [{"dPosX": x / 2, "dPosY": y / 2, "dPosName": name} for name, y, x in points]
    steps = {"dZLow": 0.0, "dZHigh": depth - 1.0, "dZStep": 1.0, "dZHome": 0.0, "iType": 2}
    timing = {"dStart": 0.0, "dPeriod": 1.0, "dDuration": 0.0}
    timing |= dict.fromkeys(("dMinPeriodDiff", "dMaxPeriodDiff", "dAvgPeriodDiff"), 0.0)
    experiment = {}
    for kind, size, more in (
        (4, depth, steps),
        (2, len(points), {"Points": places}),
        (1, times, timing),
    ):
        if size > 1:
            inner = {"ppNextLevelEx": [experiment]} if experiment else {}
            experiment = {"eType": kind, "uLoopPars": {"uiCount": size} | more} | inner
    attributes = {"uiWidth": width, "uiWidthBytes": 2 * n_channels * width, "uiHeight": height}
    attributes |= {"uiComp": n_channels, "uiBpcInMemory": 16, "uiBpcSignificant": 16}
    attributes |= {"uiSequenceCount": count, "eCompression": 2, "ePixelType": 1}
    planes = {
        f"a{n}": {
            "uiCompCount": 1,
            "uiSampleIndex": 0,
            "uiModalityMask": mask,
            "sDescription": name,
        }
        | {"uiColor": 0, "dPinholeDiameter": -1.0, "pFluorescentProbe": {"m_sName": name}}
        for n, (name, mask) in enumerate(channels.items())
    }
    ones = "dAspect dStgLgCT11 dStgLgCT22 dObjectiveMag dObjectiveNA dZoom dProjectiveMag"
    zeros = "dTimeMSec dTimeAbsolute dXPos dYPos dZPos dStgLgCT12 dStgLgCT21 dPinholeRadius"
    picture = dict.fromkeys([*ones.split(), "dRefractIndex1", "dRefractIndex2"], 1.0)
    picture |= dict.fromkeys(zeros.split(), 0.0) | {"ePictureXAxis": 0, "ePictureYAxis": 0}
    picture |= {"dCalibration": 0.5, "bCalibrated": True, "wsObjectiveName": "20x"}
    picture["sPicturePlanes"] = {"uiCount": n_channels, "uiCompCount": n_channels} | {
        "sPlaneNew": planes,
        "sSampleSetting": {"a0": {"dObjectiveToPinholeZoom": 1.0}},
    }
    chunks = {
        "ImageAttributesLV!": _variant("SLxImageAttributes", attributes),
        "ImageMetadataSeqLV|0!": _variant("SLxPictureMetadata", picture),
    }
    if experiment:
        chunks["ImageMetadataLV!"] = _variant("SLxExperiment", experiment)
    for number, frame in enumerate(frames):
        chunks[f"ImageDataSeq|{number}!"] = bytes(8) + np.moveaxis(frame, 0, -1).tobytes()

    def chunk(name, data):
        return struct.pack("<IIQ", 0x0ABECEDA, len(name), len(data)) + name + data

    content, directory = chunk(b"ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0")), b""
    for name, data in chunks.items():
        directory += name.encode() + struct.pack("<QQ", len(content), len(data))
        content += chunk(name.encode().ljust(4072, b"\0"), data)  # pixels start on a page
    directory += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(content))
    path.write_bytes(content + chunk(b"ND2 FILEMAP SIGNATURE NAME 0001!", directory))


def write_ome(path, images, *, plate="", channels=('Name="DAPI"', 'Name="GFP"'), notes=None):
    """`images` holds a name, pixels (t, c, y, x), how many planes were acquired, and more XML.

    With `notes` on each channel's planes, it is a stack of Micro-Manager's.
    """
    xml, pages = "", []
    for number, (name, pixels, acquired, more) in enumerate(images):
        sizes = " ".join(f'Size{axis}="{n}"' for axis, n in zip("TCYX", pixels.shape, strict=True))
        xml += (
            f'<Image ID="Image:{number}" Name="{name}"><Pixels DimensionOrder="XYZCT" {sizes} '
            'SizeZ="1" Type="uint16" PhysicalSizeX="0.5">'
            + "".join(f"<Channel {said}/>" for said in channels)
            + f'<TiffData IFD="{len(pages) if acquired else 0}" PlaneCount="{acquired}"/>{more}'
            "</Pixels></Image>"
        )
        pages += list(pixels.reshape(-1, *pixels.shape[2:])[:acquired])
    xml = f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">{plate}{xml}</OME>'
    with tifffile.TiffWriter(path, ome=False) as tiff:
        for number, page in enumerate(pages):
            tags = micro_manager_tag(notes[number % len(notes)]) if notes else []
            tiff.write(page, description=None if number else xml, metadata=None, extratags=tags)


def micro_manager_tag(notes):
    return [(51123, "s", 0, json.dumps(notes), True)]


def write_zarr(path, axes, pixels, labels=()):
    zarr = pytest.importorskip("zarr")
    image = zarr.open_group(path, mode="a", zarr_format=2)
    image.create_array("0", data=pixels, chunks=pixels.shape)
    pyramid = {"axes": [{"name": axis} for axis in axes], "datasets": [{"path": "0"}]}
    channels = [{"label": label} for label in labels]
    image.attrs.update(multiscales=[pyramid], omero={"channels": channels})
