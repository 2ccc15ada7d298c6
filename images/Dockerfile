# One layer of a cell's image. cumatrix builds this once for each layer, each on the one below, so cells
# that share an interpreter and a torch share those layers in the engine too.
#
# The host has installed the layer already. The build only copies it: no network, no credentials.
ARG BELOW
FROM ${BELOW}
COPY layer/ /opt/cell/
ENV PATH=/opt/cell/bin:/usr/local/bin:/usr/bin:/bin
USER 65534:65534
