# From the root of the checkout: docker build -f infra/Dockerfile -t minutebook:local .

FROM python:3.11-slim AS build
WORKDIR /src
COPY LICENSE README.md constraints.txt pyproject.toml ./
COPY minutebook minutebook
RUN python -m venv /opt/minutebook \
    && /opt/minutebook/bin/pip install --no-cache-dir -c constraints.txt '.[s3]'

FROM python:3.11-slim
RUN groupadd --gid 10001 minutebook \
    && useradd --uid 10001 --gid 10001 --create-home --home-dir /var/lib/minutebook minutebook
# A named volume takes its owner from the folder that it is mounted on.
RUN install -d -o 10001 -g 10001 /var/lib/checkpoints
COPY --from=build /opt/minutebook /opt/minutebook
# The home is one level below the mount point, so that Minutebook creates it, and makes it private.
ENV PATH=/opt/minutebook/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    MINUTEBOOK_HOME=/var/lib/minutebook/home
# Numeric, because Kubernetes cannot check runAsNonRoot against a name.
USER 10001:10001
WORKDIR /var/lib/minutebook
EXPOSE 7411 7412
ENTRYPOINT ["minutebook"]
# No default server: listening beyond loopback is for a deployment to ask for, with its proxy.
CMD ["--help"]
