from textrisk_tf import load


def test_a_model_is_saved_through_a_link_to_a_file_without_the_suffix(get_fitted_model, tmp_path):
    link = tmp_path / "latest.keras"
    link.symlink_to(tmp_path / "version-1")
    get_fitted_model("glm").save(link)
    assert link.is_symlink()
    assert load(link).fingerprint_ == get_fitted_model("glm").fingerprint_
