import subprocess
import sys

UNGUARDED_SCRIPT = """
import os, sys
import bench
from tests.cohorts import make_suite

print("the script runs")
result = bench.run(make_suite(), ["mean"], out=sys.argv[1], executor=bench.LocalExecutor(2, "cpu"))
print(result.failed, os.environ.get("MALLOC_TRIM_THRESHOLD_"))
"""


def test_workers_leave_the_users_script_and_its_environment_alone(tmp_path, pytestconfig):
    script = tmp_path / "study.py"
    script.write_text(
        f"import sys; sys.path.append({str(pytestconfig.rootpath)!r}){UNGUARDED_SCRIPT}"
    )
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("the script runs\n0 None\n", "")
