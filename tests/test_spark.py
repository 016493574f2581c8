import os
import shutil
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from textrisk_tf import GLMRegressor, InputError

pyspark = pytest.importorskip("pyspark", reason='needs pip install ".[spark]"')
pytestmark = pytest.mark.skipif(not (shutil.which("java") or os.environ.get("JAVA_HOME")), reason="Spark needs Java")


@pytest.fixture(scope="module")
def spark():
    os.environ["PYSPARK_PYTHON"] = sys.executable
    builder = pyspark.sql.SparkSession.builder.master("local[1]")
    for name, value in {"ui.enabled": False, "driver.host": "127.0.0.1", "driver.bindAddress": "127.0.0.1"}.items():
        builder = builder.config(f"spark.{name}", value)
    with builder.getOrCreate() as session:
        yield session


@pytest.fixture
def table(new_claims):
    frame = new_claims.assign(
        **{"claim.id": 2**60 + new_claims.index, "Région": new_claims["Région"].where(new_claims.index % 7 > 0)}
    )
    frame.loc[3, "years"] = -1.0
    frame.loc[5, "note"] = None
    return frame.rename(columns={"note": " Note"})


@pytest.fixture
def spark_table(spark, table, tmp_path):
    table.to_parquet(tmp_path / "rows.parquet")
    return spark.read.parquet(str(tmp_path / "rows.parquet")).repartition(4)


@pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
def test_spark_gives_the_local_scores_and_loads_the_model_once(spark, get_fitted_model, spark_table, table, tmp_path):
    from textrisk_tf.spark import score

    model = get_fitted_model("auto")
    model.save(tmp_path / "model.keras")
    result = score(spark_table, tmp_path / "model.keras", quantiles=[0.9], exceed=[2], reasons=1)
    (tmp_path / "model.keras").unlink()
    expected = model.predict_table(table, [0.9], [2], 1)
    actual = pd.DataFrame([row.asDict() for row in result.collect()]).sort_values("claim.id")
    assert list(actual) == list(expected)
    assert actual["claim.id"].tolist() == table["claim.id"].tolist()
    score_columns = expected.iloc[:, len(table.columns) :].select_dtypes(float).columns
    np.testing.assert_allclose(actual[score_columns].astype(float), expected[score_columns], rtol=1e-5)
    assert actual["cost_reason1"].fillna("").tolist() == expected["cost_reason1"].fillna("").tolist()

    def count_cached_scorers(values):
        from textrisk_tf import spark

        return values * 0 + len(spark._scorer_cache)

    # The one worker ran four tasks, and has one cached scorer.
    assert spark.range(1).select(pyspark.sql.functions.pandas_udf(count_cached_scorers, "long")("id")).first()[0] == 1
    assert result.where("claims_pred is null").count() == 1


@pytest.mark.parametrize("kind", ["classes", "payments"])
def test_spark_gives_classes_and_payments(spark, get_fitted_model, kind, stored_rows):
    from textrisk_tf.spark import score

    options = {"reasons": 1, "layers": [(200, 900)] * (kind == "payments")}
    actual = score(spark.createDataFrame(stored_rows), get_fitted_model(kind), **options).toPandas()
    pd.testing.assert_frame_equal(
        actual, get_fitted_model(kind).predict_table(stored_rows, **options), check_dtype=False, rtol=1e-5
    )


def test_input_errors_are_reported_before_any_job_runs(get_fitted_model, spark_table):
    from textrisk_tf.spark import score

    with pytest.raises(InputError, match="no column 'years'"):
        score(spark_table.drop("years"), get_fitted_model("glm"))
    with pytest.raises(InputError, match="already has a column 'claims_pred'"):
        score(spark_table.withColumnRenamed("policy", "claims_pred"), get_fitted_model("glm"))


@pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
def test_partitions_share_one_format_and_an_invalid_number_is_counted(spark):
    from textrisk_tf.spark import score

    train = pd.DataFrame({"code": [1, 2] * 50, "years": 1.0, "day": pd.date_range("2024-01-01", periods=100)})
    model = GLMRegressor(covariates=["day"], categorical=["code"], exposure="years", verbose=False)
    model.fit(train, 3 * train["code"] + train.index // 20)
    records = [(1, "1,143", "01/02/2024"), (2, "0,5", "13/02/2024"), (3, "2,25", "14/02/2024"), (1, "unknown", "")]
    rdd = spark.sparkContext.parallelize([(Decimal(code), *rest) for code, *rest in records], len(records))
    scored = score(spark.createDataFrame(rdd, "code decimal(38,10), years string, day string"), model)
    days = pd.to_datetime(["2024-02-01", "2024-02-13", "2024-02-14"])
    expected = model.predict({"code": [1, 2, 3], "years": [1.143, 0.5, 2.25], "day": days})
    *actual, invalid_prediction = (row["y_pred"] for row in scored.collect())
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    counts = scored.scoring_counts.value
    assert (invalid_prediction, counts.row_count, counts.unscored_count, counts.unseen["code"]) == (None, 4, 1, 1)


@pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
def test_scores_do_not_depend_on_the_session_time_zone(spark):
    from textrisk_tf.spark import score

    # The range includes the hour that Sydney repeats when daylight saving time ends.
    table = pd.DataFrame({"time": pd.date_range("2024-04-06", periods=96, freq="30min", tz="UTC")})
    model = GLMRegressor(covariates=["time"], verbose=False).fit(table, 1 + table.index // 4)
    dataframe = spark.createDataFrame(table)
    spark.conf.set("spark.sql.session.timeZone", "Australia/Sydney")
    try:
        actual = [row["y_pred"] for row in score(dataframe, model).collect()]
    finally:
        spark.conf.unset("spark.sql.session.timeZone")
    np.testing.assert_allclose(actual, model.predict(table), rtol=1e-5)
