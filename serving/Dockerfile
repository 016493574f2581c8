# The base image exists for amd64 only.
FROM --platform=linux/amd64 tensorflow/serving:2.22.0

# Mount the exported versions at /models/claims. Mount /config as well to change labels without a rebuild.
COPY --chmod=644 models.config batching.config monitoring.config /config/
RUN chmod 755 /config
USER 65534
EXPOSE 8500 8501

ENTRYPOINT ["tensorflow_model_server", \
    "--port=8500", \
    "--rest_api_port=8501", \
    "--rest_api_timeout_in_ms=60000", \
    "--model_config_file=/config/models.config", \
    "--model_config_file_poll_wait_seconds=10", \
    "--allow_version_labels_for_unavailable_models=true", \
    "--enable_batching=true", \
    "--batching_parameters_file=/config/batching.config", \
    "--monitoring_config_file=/config/monitoring.config"]
