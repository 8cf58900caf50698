# GATEWAY_TOKEN=$(openssl rand -hex 24) docker compose up, and mount http://localhost:8000/mcp.
x-gateway: &gateway
  build:
    context: ../..
    dockerfile: examples/replicas/Containerfile
  command: ["--allow-host", "${PUBLIC_HOST:-localhost}"]
  environment:
    GATEWAY_TOKEN: ${GATEWAY_TOKEN:?every replica needs the same token}
  stop_grace_period: 30s

services:
  gateway-1: *gateway
  gateway-2: *gateway
  balancer:
    image: docker.io/library/nginx:stable
    depends_on: [gateway-1, gateway-2]
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
