"""A version that is no version should parse."""

from packaging import version

version.parse("french toast")
