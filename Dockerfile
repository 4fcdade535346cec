# The toolchain, servers, load generators, packaged allocators and allocbench itself.
# `allocbench image build` fills in the arguments; see docs/containers.md.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

ARG APT_OPTIONS=
ARG DEBIAN_FRONTEND=noninteractive
# The builder's certificate authorities, if it sent any, are trusted for downloads alone.
COPY LICENSE build-ca.cr[t] /opt/build/
COPY container/install-packages /opt/build/

RUN sh /opt/build/install-packages \
        ca-certificates g++ gcc libc6-dev make python3 python3-venv \
        libcap2-bin linux-perf strace valgrind \
        libclang-rt-dev libjemalloc2 libmimalloc-dev libtcmalloc-minimal4 \
        libgomp1 lua5.4 pbzip2 perl sqlite3 \
        apache2-bin lighttpd memcached nginx redis-server \
        apache2-utils libmemcached-tools redis-tools wrk

ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL
COPY pyproject.toml container/install-dependencies /opt/build/
RUN sh /opt/build/install-dependencies

# Another architecture than the engine's, by Debian's name for it and by GNU's. The image gets that
# architecture's own libraries, a cross compiler and qemu-user, so that no step needs binfmt_misc.
ARG GUEST=
ARG GUEST_TRIPLET=
RUN if [ -n "$GUEST" ]; then \
        dpkg --add-architecture "$GUEST" && \
        sh /opt/build/install-packages qemu-user-static "g++-$GUEST_TRIPLET" \
            "libc6-dev-$GUEST-cross" "libc6:$GUEST" "libstdc++6:$GUEST" "libgomp1:$GUEST" \
            "libjemalloc2:$GUEST" "libtcmalloc-minimal4:$GUEST" && \
        find /usr/bin -name 'qemu-*-static' ! -name "qemu-${GUEST_TRIPLET%%[-]*}*" -delete; \
    fi

# No program may gain privileges, except a copy of perf in a container that is granted CAP_PERFMON.
RUN find /usr -type f -perm /6000 -exec chmod ug-s {} + && \
    install -D /usr/bin/perf /opt/perfmon/perf && setcap cap_perfmon+ep /opt/perfmon/perf && \
    install -d -m 1777 /var/scratch /work

# Last, so that a change of code rebuilds nothing else.
COPY . /opt/allocbench/
ENV PATH=/opt/venv/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    HOME=/var/scratch TMPDIR=/var/scratch LANG=C.UTF-8 QEMU_LD_PREFIX=/
USER 65534:65534
WORKDIR /work
ENTRYPOINT ["allocbench"]
CMD ["--help"]
