# List the recipes
default:
    @just --list

# Watch policies act on real packets
demo:
    e2e/demo.sh

# Run the tests, or those whose names contain a word
test *words:
    e2e/test.sh {{ words }}

# Check the format, the lints and the scripts
lint:
    e2e/lint.sh

# Measure memory and the time from event to commit
bench:
    e2e/bench.sh

# Do what CI does
ci:
    .ci/run
