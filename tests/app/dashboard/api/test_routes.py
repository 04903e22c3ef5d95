def test_run_route_serves_only_downloadable_files(synthetic_project, create_client):
    run_directory = synthetic_project.get_run_directory("a")
    run_directory.mkdir(parents=True)
    for name in ("model.onnx", "checkpoint.safetensors"):
        (run_directory / name).write_bytes(b"weights")
    client = create_client("Ada")
    assert client.get("/run/a/model.onnx").content == b"weights"
    assert client.get("/run/a/checkpoint.safetensors").status_code == 404
    assert client.get("/run/b/model.onnx").status_code == 404


def test_image_routes_return_404_for_unknown_or_invalid_parameters(create_client):
    client = create_client("Ada")
    for path in ("/face/9999", "/photo/abc", "/face/1?seed=x"):
        assert client.get(path).status_code == 404


def test_json_route_explains_malformed_request(create_client):
    client = create_client("Ada")
    items = [{"key": "face:1", "seen": [None], "value": "x"}, {"key": 1}, {"key": "face:1:2"}, {"key": "pair"}]
    for body in ({}, [], *({"items": [item], "audit": False} for item in items)):
        response = client.post("/desk/decide", json=body)
        assert response.status_code == 400
        assert "malformed" in response.json()["problem"]
