# Neither service has authentication, so their ports are published on loopback only.
services:
  serving:
    build: .
    platform: linux/amd64
    restart: unless-stopped
    ports:
      - 127.0.0.1:8500:8500
      - 127.0.0.1:8501:8501
    volumes:
      - ${MODELS:-../models}:/models:ro
      - .:/config:ro
  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
