# The image of a gateway. The build's context is a folder that holds one package:
#
#   ./dev package && docker build -f packaging/Dockerfile -t orch dist

ARG BASE=debian:12-slim
FROM $BASE

COPY orch_*.deb /tmp/
RUN apt-get update \
    && apt-get install --yes --no-install-recommends /tmp/orch_*.deb ca-certificates \
    && rm -rf /tmp/orch_*.deb /var/lib/apt/lists/* \
    && install -d -m 700 -o 4646 -g 4646 /var/lib/orch-gateway

# A number, so that files on the host can be given to it.
USER 4646:4646
VOLUME /var/lib/orch-gateway
EXPOSE 4646 4647
ENTRYPOINT ["orch"]
CMD ["agent", "-config", "/etc/orch/gateway.hcl"]
