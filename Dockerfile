# scripts/image puts a static driftlog and the CA roots into the context, and builds this. It pulls no image.
FROM scratch
COPY ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY driftlog /usr/local/bin/driftlog
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/driftlog"]
