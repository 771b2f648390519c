#!/usr/bin/env bash
# Installs what the command needs, at the versions in constraints/, and then runs the command.
set -euo pipefail
root=$(cd "$(dirname "$0")" && pwd)
bin=$root/.venv/bin
constraints=$root/constraints/semgen.txt
java_version=25
# pyspark is published as source only. It is pure Python and jars, so nothing is compiled.
wheels_only=(--only-binary :all: --no-binary pyspark,semgen)

fail() { echo "semgen: $1" >&2; exit 2; }

run_uv() {
  local uv
  if ! uv=$(PATH=$PATH:$root/.venv-uv/bin command -v uv); then
    uv=$root/.venv-uv/bin/uv
    { python3 -m venv "$root/.venv-uv" &&
      "$root/.venv-uv/bin/pip" install --quiet --disable-pip-version-check --only-binary :all: \
        "$(grep '^uv==' "$constraints")"; } >&2 ||
      fail "uv is missing, and python3 could not install it. Install uv, and run this again."
  fi
  "$uv" --quiet --directory "$root" "$@" >&2
}

# Arguments: the directory, and the Python version. An environment of another version is replaced.
create_environment() {
  [[ $("$1/bin/python" --version 2>/dev/null) == "Python $2."* ]] && return
  echo "Installing into ${1##*/}, once. The download can be several GB." >&2
  run_uv venv --clear --no-project --python "$2" "$1"
}

# Arguments: the extras, such as [text], and then options of `uv pip install`.
install_semgen() {
  create_environment "$root/.venv" "$(<"$root/.python-version")"
  run_uv pip install --python "$bin/python" "${wheels_only[@]}" --constraint "$constraints" \
    --compile-bytecode --build-constraint "$constraints" --editable ".$1" "${@:2}"
}

# Airflow doesn't support Python 3.15, and its Spark provider would overwrite pyspark.
install_airflow() {
  create_environment "$root/.venv-airflow" 3.14
  run_uv pip install --python "$root/.venv-airflow/bin/python" --only-binary :all: \
    --no-binary pyspark-client --build-constraint "$constraints" --requirement constraints/airflow.txt
}

# semgen checks this too, but only after the download.
require_java() {
  local banner
  banner=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1) || true
  [[ $banner =~ version\ \"([0-9]+) ]] && ((BASH_REMATCH[1] >= java_version)) ||
    fail "Java $java_version or newer is required. Install it, or set JAVA_HOME."
}

update_constraints() {
  local compile=(pip compile --upgrade --no-header --no-annotate --only-binary :all:)
  run_uv "${compile[@]}" --no-binary pyspark --universal pyproject.toml --all-extras \
    --group test-slow --group lint --group build --output-file "$constraints"
  run_uv "${compile[@]}" --no-binary pyspark-client --python-version 3.14 --group airflow \
    --output-file constraints/airflow.txt
}

test_extras='[text,connect]'
# Spark plans queries on one thread. Each file stays on one worker, which builds its fixtures once.
parallel=(--numprocesses 2 --dist loadfile --no-loadscope-reorder)
case "${1:-}" in
  demo)
    require_java
    install_semgen ''
    exec "$bin/semgen" "$@" ;;
  test)
    require_java
    install_semgen "$test_extras" --group test
    cd "$root" && exec "$bin/pytest" "${parallel[@]}" "${@:2}" ;;
  test-unit)
    install_semgen "$test_extras" --group test
    cd "$root" && exec "$bin/pytest" "${parallel[@]}" -o testpaths=tests/unit "${@:2}" ;;
  test-slow)
    require_java
    install_semgen "$test_extras" --group test-slow
    install_airflow
    cd "$root" && exec "$bin/pytest" -o testpaths=tests/system "${@:2}" ;;
  lint)
    install_semgen '[text]' --group lint
    cd "$root"
    "$bin/ruff" check
    "$bin/ruff" format --check
    "$bin/lint-imports" --no-cache --no-logo
    "$bin/mypy" ;;
  docs)
    install_semgen ''
    cd "$root" && exec "$bin/python" -m tools.reference ;;
  notebooks)
    require_java
    install_semgen '' --group test
    PYTHONPATH=$root PATH=$bin:$PATH exec "$bin/python" -m tools.notebooks "${@:2}" ;;
  lock) update_constraints ;;
  *) fail "usage: ./do demo | test | test-unit | test-slow | lint | docs | notebooks | lock" ;;
esac
