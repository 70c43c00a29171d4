# The image of a cell whose runtime has no Dockerfile of its own. hwmatrix builds it again whenever this file changes.
#
# BASE is the system that the sandbox uses too, and runtime/ is the layer with the runtime.
# Frameworks, CUDA libraries and reproducers are mounted, so one image serves many cells.
# The classic builder reads this file: no RUN --mount, and no here-documents.
ARG BASE
FROM ${BASE}
COPY runtime /opt/runtime
ENV PATH=/opt/runtime/bin:/usr/local/bin:/usr/bin:/bin
