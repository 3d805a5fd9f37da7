FROM python:3.11-slim
RUN useradd --create-home --uid 1000 user
WORKDIR /home/user
COPY mvfa-*.whl app.py ./
RUN pip install --no-cache-dir "$(ls mvfa-*.whl)[app,media]"
USER user
ENV GRADIO_SERVER_NAME=0.0.0.0 GRADIO_SERVER_PORT=7860
CMD ["python", "app.py"]
