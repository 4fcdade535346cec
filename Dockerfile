# The toolchain, servers, load generators, packaged allocators and allocbench itself.
# `allocbench image build` fills in the arguments; see docs/containers.md.
#
# Some storage drivers read the whole image at every step, so small steps come before the packages.
ARG BASE=debian:bookworm-slim
FROM ${BASE} AS system
ENV PATH=/opt/venv/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    HOME=/var/scratch TMPDIR=/var/scratch LANG=C.UTF-8 QEMU_LD_PREFIX=/
RUN install -d -m 1777 /var/scratch /work
WORKDIR /work
ENTRYPOINT ["allocbench"]
CMD ["--help"]

# The builder's certificate authorities, if it sent any, are trusted for downloads alone.
COPY container/* build-ca.cr[t] /opt/build/
ARG APT_OPTIONS=
# The copy of perf is the only program that can gain a privilege, and only where it is granted.
RUN sh /opt/build/install-packages \
        ca-certificates g++ gcc libc6-dev make python3 python3-venv \
        libcap2-bin linux-perf strace valgrind \
        libclang-rt-dev libjemalloc2 libmimalloc-dev libtcmalloc-minimal4 \
        libgomp1 lua5.4 pbzip2 perl sqlite3 \
        apache2-bin lighttpd memcached nginx redis-server \
        apache2-utils libmemcached-tools redis-tools wrk && \
    install -D /usr/bin/perf /opt/perfmon/perf && setcap cap_perfmon+ep /opt/perfmon/perf

# A stage of its own, so that only a change of dependencies installs them again.
FROM system AS requirements
COPY pyproject.toml /
RUN python3 -c 'import sys, tomllib; \
print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
    </pyproject.toml >/requirements.txt

FROM system
COPY --from=requirements /requirements.txt /opt/build/
ARG PIP_INDEX_URL PIP_EXTRA_INDEX_URL
RUN sh /opt/build/install-dependencies

# Another architecture than the engine's, by Debian's name for it and by GNU's. The image gets that
# architecture's own libraries, a cross compiler and qemu-user, so that no step needs binfmt_misc.
ARG APT_OPTIONS= GUEST= GUEST_TRIPLET=
RUN if [ -n "$GUEST" ]; then \
        dpkg --add-architecture "$GUEST" && \
        echo "path-exclude=/usr/bin/qemu-*-static" >/etc/dpkg/dpkg.cfg.d/one-emulator && \
        echo "path-include=/usr/bin/qemu-${GUEST_TRIPLET%%[-]*}*" >>/etc/dpkg/dpkg.cfg.d/one-emulator && \
        sh /opt/build/install-packages qemu-user-static "g++-$GUEST_TRIPLET" \
            "libc6-dev-$GUEST-cross" "libc6:$GUEST" "libstdc++6:$GUEST" "libgomp1:$GUEST" \
            "libjemalloc2:$GUEST" "libtcmalloc-minimal4:$GUEST"; \
    fi

# Folders that root shares from its home appear under this one, and are read as nobody.
RUN chmod 755 /root

# Some programs, such as memcaslap, write to the home in the passwd entry and not to $HOME.
RUN sed -i '/^nobody:/s|:/nonexistent:|:/var/scratch:|' /etc/passwd

# Last, so that a change of code rebuilds nothing else.
COPY . /opt/allocbench/
USER 65534:65534
