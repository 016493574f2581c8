"""Installation with setuptools. The metadata is in setup.cfg."""

from setuptools import setup

setup()
