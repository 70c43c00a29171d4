"""Facts about the format of compiled Java classes."""

MAGIC = b"\xca\xfe\xba\xbe"


def release_of_class_version(version: int) -> int:
    """Return the first JDK release that reads classes of this version: 8 for 52."""
    return version - 44
