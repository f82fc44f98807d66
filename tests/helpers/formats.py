"""Minimal writers of vendors' formats, from their specifications and open readers."""

import json
import struct
import uuid

import h5py
import numpy as np
import tifffile

OME_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"


def write_plain_tiff(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, image, metadata=None, **options)
    return path


def format_ome_image(index, shape, channels, data, name=None):
    """Return an `Image` element of uint16 planes. `data` is its `TiffData` elements."""
    title = f' Name="{name}"' if name else ""
    tags = "".join(f'<Channel ID="Channel:{index}:{c}" Name="{c}"/>' for c in channels)
    return (
        f'<Image ID="Image:{index}"{title}><Pixels ID="Pixels:{index}" DimensionOrder="XYCZT" '
        f'Type="uint16" SizeY="{shape[0]}" SizeX="{shape[1]}" SizeC="{len(channels)}" SizeZ="1" '
        f'SizeT="1" PhysicalSizeX="0.5" PhysicalSizeY="0.5">{tags}{data}</Pixels></Image>'
    )


def format_ome(body, file_name=""):
    return f'<OME xmlns="{OME_NAMESPACE}" UUID="{_create_urn(file_name)}">{body}</OME>'


def write_ome_set(directory, images, channels=("DAPI", "FITC"), companion=False, **options):
    """Write a file for each channel of each CYX image, and return the files."""
    body, planes = "", {}
    for index, image in enumerate(images):
        names = [f"slide_p{index}_c{channel}.ome.tif" for channel in range(len(image))]
        planes |= dict(zip(names, image, strict=True))
        data = "".join(
            f'<TiffData FirstC="{channel}" IFD="0" PlaneCount="1">'
            f'<UUID FileName="{name}">{_create_urn(name)}</UUID></TiffData>'
            for channel, name in enumerate(names)
        )
        body += format_ome_image(index, image.shape[1:], channels, data)
    directory.mkdir(parents=True, exist_ok=True)
    if companion:
        name = "slide.companion.ome"
        (directory / name).write_text(format_ome(body, name))
        body = f'<BinaryOnly MetadataFile="{name}" UUID="{_create_urn(name)}"/>'
    return [
        write_plain_tiff(directory / name, plane, description=format_ome(body, name), **options)
        for name, plane in planes.items()
    ]


def _create_urn(name):
    return uuid.uuid5(uuid.NAMESPACE_URL, name).urn


def write_metaseries(path, plane, channel, pixel_size=0.25):
    properties = [
        ("spatial-calibration-state", "bool", "on"),
        ("spatial-calibration-x", "float", pixel_size),
        ("spatial-calibration-y", "float", pixel_size),
        ("spatial-calibration-units", "string", "um"),
        ("_IllumSetting_", "string", channel),
    ]
    tags = "".join(f'<prop id="{key}" type="{kind}" value="{v}"/>' for key, kind, v in properties)
    description = f"<MetaData><PlaneInfo>{tags}</PlaneInfo></MetaData>"
    return write_plain_tiff(path, plane, description=description, software="MetaSeries")


def write_harmony_plate(directory, stacks, wells, channels=("HOECHST 33342", "Alexa 488")):
    """Write the CZYX `stacks` as site 1 of each (row, column), with `Index.idx.xml`."""
    elements = []
    for row, column in wells:
        for channel, z in np.ndindex(stacks.shape[:2]):
            name = f"r{row:02}c{column:02}f01p{z + 1:02}-ch{channel + 1}sk1fk1fl1.tiff"
            write_plain_tiff(directory / name, stacks[channel, z])
            elements.append(
                f"<Image><URL>{name}</URL><PlaneID>{z + 1}</PlaneID>"
                f"<ChannelID>{channel + 1}</ChannelID>"
                f"<ChannelName>{channels[channel]}</ChannelName>"
                '<ImageResolutionX Unit="m">6.5E-07</ImageResolutionX>'
                '<ImageResolutionY Unit="m">6.5E-07</ImageResolutionY>'
                f'<PositionZ Unit="m">{2 * z}E-06</PositionZ></Image>'
            )
    (directory / "Index.idx.xml").write_text(
        '<EvaluationInputData xmlns="http://www.perkinelmer.com/PEHH/HarmonyV5">'
        f"<Images>{''.join(elements)}</Images></EvaluationInputData>"
    )
    return directory


def write_micromanager_position(directory, stacks, version=1):
    """Write a ZYX stack for each channel name, with an unterminated `metadata.txt`."""
    metadata = {"Summary": {"ChNames": list(stacks), "PixelSize_um": 0.2, "z-step_um": 0.5}}
    for index, (channel, stack) in enumerate(stacks.items()):
        for z, plane in enumerate(stack):
            name = f"img_000000000_{channel}_{z:03}.tif"
            if version == 2:
                name = f"img_channel{index:03}_position000_time000000000_z{z:03}.tif"
            write_plain_tiff(directory / name, plane)
            metadata[f"FrameKey-0-{index}-{z}"] = {"FileName": name}
    (directory / "metadata.txt").write_text(json.dumps(metadata, indent=1)[:-1])
    return directory


def write_micromanager_stacks(directory, images):
    """Write each CYX image as one position's file of a Micro-Manager image stack."""
    summary = {"MicroManagerVersion": "2.0", "Frames": 1, "Slices": 1, "PixelSize_um": 0.2}
    summary |= {"Channels": 2, "ChNames": ["DAPI", "FITC"], "Positions": len(images)}
    text = json.dumps(summary).encode()
    paths = [directory / f"a_MMStack_Pos{position}.ome.tif" for position in range(len(images))]
    for position, (path, image) in enumerate(zip(paths, images, strict=True)):
        (height, width), size = image.shape[1:], image[0].nbytes
        start = 40 + len(text) + len(text) % 2
        offsets = [start + channel * (162 + size) for channel in range(len(image))]
        body = b""
        for plane, offset, following in zip(image, offsets, [*offsets[1:], 0], strict=True):
            tags = {256: width, 257: height, 258: 16, 259: 1, 262: 1, 273: offset + 162, 277: 1}
            tags |= {278: height, 279: size}
            entries = b"".join(struct.pack("<HHII", code, 4, 1, v) for code, v in tags.items())
            entries += struct.pack("<HHII", 51123, 2, len(text), 40)
            directory_bytes = (
                struct.pack("<H", len(tags) + 1) + entries + struct.pack("<I", following)
            )
            body += directory_bytes.ljust(162, b"\0") + plane.tobytes()
        rows = [(channel, 0, 0, position, offset) for channel, offset in enumerate(offsets)]
        index_map = struct.pack("<II", 3453623, len(rows)) + np.array(rows, "<u4").tobytes()
        blocks = 54773648, start + len(body), 483765892, 0, 99384722, 0, 2355492, len(text)
        header = struct.pack("<4sI8I", b"II*\0", start, *blocks) + text
        path.write_bytes(header.ljust(start, b"\0") + body + index_map)
    return paths


def write_lsm(path, image, channels=("DAPI", "FITC")):
    """Write a ZCYX stack of 0.2 um pixels. As in Zeiss's files, a thumbnail follows each plane."""
    info = np.zeros(1, tifffile.TIFF.CZ_LSMINFO)
    sizes = dict(zip(("Z", "Channels", "Y", "X", "Time"), (*image.shape, 1), strict=True))
    info["MagicNumber"], info["StructureSize"] = 0x0400494C, info.nbytes
    for axis, size in sizes.items():
        info[f"Dimension{axis}"] = size
    info["VoxelSizeX"], info["VoxelSizeY"], info["VoxelSizeZ"] = 2e-7, 2e-7, 1e-6
    original = info.tobytes()
    with tifffile.TiffWriter(path) as tiff:
        options = {"planarconfig": "separate", "metadata": None}
        for z, planes in enumerate(image):
            tags = [] if z else [(34412, "B", info.nbytes, original, True)]
            tiff.write(planes, photometric="minisblack", extratags=tags, **options)
            tiff.write(np.zeros((3, 9, 11), np.uint8), photometric="rgb", subfiletype=1, **options)
    info["OffsetChannelColors"] = path.stat().st_size
    names = b"".join(struct.pack("<I", len(c) + 1) + c.encode() + b"\0" for c in channels)
    count, names_offset = len(channels), 40 + 4 * len(channels)
    header = struct.pack("<6I", names_offset + len(names), count, count, 40, names_offset, 0)
    with path.open("r+b") as file:
        start = file.read(2**16)
        file.seek(start.index(original))
        file.write(info.tobytes())
        file.seek(0, 2)
        file.write(header.ljust(names_offset, b"\0") + names)
        # Against the TIFF specification, the two values of BitsPerSample are behind an offset.
        offset = file.tell()
        file.write(struct.pack("<HH", 16, 16))
        file.seek(start.index(struct.pack("<HHI", 258, 3, 2)) + 8)
        file.write(struct.pack("<I", offset))
    return path


def write_stk(path, stack):
    """Write a ZYX stack as one page, whose further planes follow its data."""
    planes = np.tile(np.array([1, 2, 2460000, 1, 2460000, 1], "<u4"), len(stack))
    tags = [(33628, 4, 2, (0, 1), True), (33629, 5, 3 * len(stack), planes.tolist(), True)]
    write_plain_tiff(path, stack[0], extratags=tags)
    with path.open("r+b") as file:
        header = file.read(2**12)
        for code, kind, count, actual in (33628, 4, 2, 1), (33629, 5, 3 * len(stack), len(stack)):
            file.seek(header.index(struct.pack("<HHI", code, kind, count)) + 2)
            file.write(struct.pack("<HI", 5, actual))
        file.seek(0, 2)
        file.write(stack[1:].tobytes())
    return path


def write_scn(path, image, macro):
    """Write a macro image of the whole slide, then a CYX scan of 0.5 um pixels."""

    def format_image(name, shape, ifds, view):
        dimensions = "".join(
            f'<dimension sizeX="{shape[1]}" sizeY="{shape[0]}" r="0" c="{c}" ifd="{ifd}"/>'
            for c, ifd in enumerate(ifds)
        )
        return f'<image name="{name}"><pixels>{dimensions}</pixels><view {view}/>{settings}</image>'

    channels = '<channel index="0" name="DAPI"/><channel index="1" name="FITC"/>'
    settings = f"<scanSettings><channelSettings>{channels}</channelSettings></scanSettings>"
    slide, (height, width) = 'sizeX="26000000" sizeY="76000000"', image.shape[1:]
    view = f'sizeX="{500 * width}" sizeY="{500 * height}" offsetX="9000" offsetY="9000"'
    description = (
        f'<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01"><collection {slide}>'
        + format_image("a", macro.shape, [0], f'{slide} offsetX="0" offsetY="0"')
        + format_image("b", (height, width), range(1, len(image) + 1), view)
        + "</collection></scn>"
    )
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        tiff.write(macro, description=description, metadata=None)
        for plane in image:
            tiff.write(plane, tile=(512, 512), compression="zlib", metadata=None)
    return path


def write_deltavision(path, image, byte_order="<"):
    """Write a CZYX stack of 0.1 um pixels, with the wavelength varying fastest."""
    channel_count, depth, height, width = image.shape
    header = bytearray(1024)
    for offset, layout, values in (
        (0, "4i", (width, height, channel_count * depth, 6)),
        (40, "3f", (0.1, 0.1, 0.3)),
        (92, "ih", (256, -16224)),  # the length of the extended header, and the format's ID
        (180, "2h", (1, 1)),  # time points, and the order of sections
        (196, "3h", (channel_count, 435, 525)),
    ):
        struct.pack_into(byte_order + layout, header, offset, *values)
    sections = image.swapaxes(0, 1)[..., ::-1, :].astype(f"{byte_order}u2")
    path.write_bytes(header + bytes(256) + sections.tobytes())
    return path


def write_imaris(path, image, chunks=(2, 32, 32), **compression):
    """Write a CZYX stack of 0.25 um pixels, padded to whole chunks."""

    def set_attributes(group, **values):
        for key, value in values.items():
            group.attrs[key] = np.frombuffer(str(value).encode(), "S1")

    depth, height, width = shape = image.shape[1:]
    padding = [(0, -size % chunk) for size, chunk in zip(shape, chunks, strict=True)]
    with h5py.File(path, "w") as file:
        info = file.create_group("DataSetInfo/Image")
        set_attributes(info, Z=depth, Y=height, X=width, Unit="nm")
        for dimension, length in enumerate((250 * width, 250 * height, 1000 * depth)):
            set_attributes(info, **{f"ExtMin{dimension}": 7, f"ExtMax{dimension}": 7 + length})
        for channel, (stack, name) in enumerate(zip(image, ("DAPI", "FITC"), strict=True)):
            group = file.create_group(f"DataSet/ResolutionLevel 0/TimePoint 0/Channel {channel}")
            group.create_dataset("Data", data=np.pad(stack, padding), chunks=chunks, **compression)
            set_attributes(group, ImageSizeZ=depth, ImageSizeY=height, ImageSizeX=width)
            set_attributes(file.create_group(f"DataSetInfo/Channel {channel}"), Name=name)
    return path


def write_lif(path, images, dimension_ids=None):
    """Write version 2 of Leica's container, with 16-bit CYX images of 0.25 um pixels, by name.

    `dimension_ids` gives, by name, other IDs than 1 (x) and 2 (y) for an image's axes.
    """

    def encode_text(string):
        return b"\x2a" + struct.pack("<I", len(string)) + string.encode("utf-16-le")

    def encode_block(header, data=b""):
        return struct.pack("<II", 0x70, len(header)) + header + data

    elements, blocks = "", b""
    for index, (name, image) in enumerate(images.items()):
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" Min="0" Max="65535"'
            f' NameOfMeasuredQuantity="" Unit="" LUTName="Gray" IsLUTInverted="0"'
            f' BytesInc="{channel * image[0].nbytes}" BitInc="0"/>'
            for channel in range(len(image))
        )
        ids = (dimension_ids or {}).get(name, (1, 2))
        strides = np.ascontiguousarray(image).strides[:0:-1]
        axes = "".join(
            f'<DimensionDescription DimID="{axis}" NumberOfElements="{size}" Origin="0" Unit="m"'
            f' Length="{(size - 1) * 0.25e-6}" BytesInc="{stride}" BitInc="0"/>'
            for axis, size, stride in zip(ids, image.shape[:0:-1], strides, strict=True)
        )
        elements += (
            f'<Element Name="{name}" UniqueID="{index}"><Data><Image><ImageDescription>'
            f"<Channels>{channels}</Channels><Dimensions>{axes}</Dimensions></ImageDescription>"
            f'</Image></Data><Memory Size="{image.nbytes}" MemoryBlockID="MemBlock_{index}"/>'
            "<Children/></Element>"
        )
        header = b"\x2a" + struct.pack("<Q", image.nbytes) + encode_text(f"MemBlock_{index}")
        blocks += encode_block(header, np.asarray(image, "<u2").tobytes())
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Data><Experiment/></Data>'
        f"<Children>{elements}</Children></Element></LMSDataContainerHeader>"
    )
    path.write_bytes(encode_block(encode_text(xml)) + blocks)
    return path


def write_czi(path, scenes, scene_xml="", last_part=0):
    """Write Zeiss's container. Each scene is a list of 16-bit CYX tiles, as (y, x, pixels).

    The directory assigns the last channel of each tile to the file part `last_part`.
    """

    def encode_segment(name, data):
        size = -(-len(data) // 32) * 32
        return struct.pack("<16sqq", name, size, len(data)) + data.ljust(size, b"\0")

    start = 32 + 512
    body, entries = b"", []
    for scene, tiles in enumerate(scenes):
        for mosaic, (y, x, pixels) in enumerate(tiles):
            for channel, plane in enumerate(pixels):
                spans = [(b"X", x, plane.shape[1]), (b"Y", y, plane.shape[0])]
                spans += [(b"C", channel, 1), (b"S", scene, 1), (b"M", mosaic, 1)]
                position, part = start + len(body), last_part * (channel == len(pixels) - 1)
                entry = struct.pack("<2siqiiB5xi", b"DV", 1, position, part, 0, 0, len(spans))
                entry += b"".join(struct.pack("<4siifi", *span, 0, span[2]) for span in spans)
                header = (struct.pack("<iiq", 0, 0, plane.nbytes) + entry).ljust(256, b"\0")
                body += encode_segment(b"ZISRAWSUBBLOCK", header + plane.astype("<u2").tobytes())
                entries.append(entry)
    xml = (
        "<ImageDocument><Metadata><Information><Image><Dimensions><S><Scenes>"
        f"{scene_xml}</Scenes></S></Dimensions></Image></Information></Metadata></ImageDocument>"
    ).encode()
    metadata = encode_segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml)
    directory = struct.pack("<i124x", len(entries)) + b"".join(entries)
    offsets = start + len(body) + len(metadata), start + len(body)
    header = struct.pack("<ii8x32xiqqiq", 1, 0, 0, *offsets, 0, 0).ljust(512, b"\0")
    segments = encode_segment(b"ZISRAWFILE", header), body, metadata
    path.write_bytes(b"".join(segments) + encode_segment(b"ZISRAWDIRECTORY", directory))
    return path


def write_nd2(path, frames, absent=()):
    """Write version 3 of Nikon's container: a time series of 8-bit YXS frames, as stored."""

    def encode_value(name, value):
        label = f"{name}\0".encode("utf-16-le")
        if isinstance(value, dict):
            items = b"".join(encode_value(*item) for item in value.items())
            size = struct.pack("<IQ", len(value), len(label) + 14 + len(items))
            kind, data = 11, size + items + bytes(8 * len(value))
        elif isinstance(value, str):
            kind, data = 8, f"{value}\0".encode("utf-16-le")
        else:
            kind, data = (
                (6, struct.pack("<d", value))
                if isinstance(value, float)
                else (2, struct.pack("<i", value))
            )
        return bytes([kind, len(label) // 2]) + label + data

    def encode_chunk(name, data, name_bytes=4072):
        return (
            struct.pack("<IIQ", 0x0ABECEDA, name_bytes, len(data))
            + name.ljust(name_bytes, b"\0")
            + data
        )

    count, height, width, samples = frames.shape
    attributes = {
        "uiWidth": width,
        "uiWidthBytes": width * samples,
        "uiHeight": height,
        "uiComp": samples,
        "uiBpcInMemory": 8,
        "uiBpcSignificant": 8,
        "uiSequenceCount": count,
        "uiVirtualComponents": samples,
        "eCompression": 2,
    }
    loop = {"uiCount": count, "dStart": 0.0, "dPeriod": 1.0, "dDuration": 1.0}
    loop |= dict.fromkeys(("dMinPeriodDiff", "dMaxPeriodDiff", "dAvgPeriodDiff"), 1.0)
    plane = {"uiCompCount": samples, "sDescription": "camera", "uiModalityMask": 2}
    plane["pFluorescentProbe"] = {"m_sName": "none"}
    picture = {"sPicturePlanes": {"uiCount": 1, "uiCompCount": samples, "sPlaneNew": {"a0": plane}}}
    picture |= {"bCalibrated": 1, "dCalibration": 0.5}
    chunks = {
        b"ImageAttributesLV!": encode_value("SLxImageAttributes", attributes),
        b"ImageMetadataLV!": encode_value("SLxExperiment", {"eType": 1, "uLoopPars": loop}),
        b"ImageMetadataSeqLV|0!": encode_value("SLxPictureMetadata", picture),
    }
    for index in sorted(set(range(count)) - set(absent)):
        chunks[f"ImageDataSeq|{index}!".encode()] = bytes(8) + frames[index].tobytes()
    body = encode_chunk(b"ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"), 32)
    chunk_map = b""
    for name, data in chunks.items():
        chunk_map += name + struct.pack("<QQ", len(body), len(data))
        body += encode_chunk(name, data)
    chunk_map += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(body))
    path.write_bytes(body + encode_chunk(b"ND2 FILEMAP SIGNATURE NAME 0001!", chunk_map, 32))
    return path
