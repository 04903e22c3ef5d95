"""Pins what release 0.1 stored and documented.

The tests observe the CLI, files, SQL and HTTP, and reach internal names only through tests/support/released_api.py.
scripts/build_compatibility_fixture.py builds release-0.1.tar.xz from the ORL faces (AT&T Laboratories Cambridge).

The files in golden/ were recorded by running these tests on the released code with FACEMILL_RECORD_GOLDEN=1. Each of
their lines must still be observed; new ones may appear. Do not record them from later code: remove a line only
together with a migration or an upgrade step.
"""
