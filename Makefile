PYTHON ?= python3
# Extra arguments for the broker or for pytest: make run ARGS="--port 5673"
ARGS ?=

VENV := .venv
COMPILED := build/compiled
CLIENTS := build/clients
TOOLS := $(CURDIR)/build/tools
# Outside the tree, so that every checkout shares it. tests/support/rabbitmq.py looks here.
RABBITMQ := $(HOME)/.cache/rabbitmq-4.2
COMPOSE := $(HOME)/.cache/docker-compose
HELM := $(HOME)/.cache/helm-4.2/bin/helm
OIDC_PROVIDER := $(HOME)/.cache/oidc-provider-8
MQTT_JS := $(HOME)/.cache/mqttjs-5
STOMP_JS := $(HOME)/.cache/stompjs-7
FROM_NPM := $(addsuffix /package.json,$(OIDC_PROVIDER) $(MQTT_JS) $(STOMP_JS))
FOLDERS := broker protocol storage
# Folders are listed too, so that deleting a module counts as a change.
SOURCES := $(shell find $(FOLDERS) -name __pycache__ -prune -o -print)
PIP := -m pip --disable-pip-version-check
IS_COMPILED := $(COMPILED)/bin/python -c 'import leveret.compiled__mypyc' 2>/dev/null
NEEDS_COMPILER := Install a C compiler and the Python headers.
PYTEST := -m pytest --numprocesses 2
# These test code that both builds interpret, and start a daemon for nearly every test.
SHELL_TESTS := cli identity links management

.PHONY: help run dev test soak lint compiled test-compiled test-java test-clients fuzz bench clean
.PHONY: rabbitmq test-tools test-differential
.PHONY: test-rabbitmq docker-test test-install test-browser test-cluster test-links test-upgrade
.PHONY: test-windows test-identity test-firefox test-kubernetes test-shards

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-18s %s\n", $$1, $$2 }' Makefile

run: $(COMPILED)/.built ## Start the broker, compiled if there is a C compiler
	@$(IS_COMPILED) || echo 'Warning: running interpreted, many times slower. $(NEEDS_COMPILER)' >&2
	$(COMPILED)/bin/leveret serve $(ARGS)

dev: $(VENV)/.installed ## Start the broker from source, interpreted
	$(VENV)/bin/leveret serve $(ARGS)

# Hundreds of processes start, and each would otherwise compile the source again.
test: export PYTHONDONTWRITEBYTECODE =
test: $(VENV)/.installed ## Run the quicker tests on the source
	$(VENV)/bin/python $(PYTEST) $(SHELL_TESTS:%=--ignore=tests/%) $(ARGS)

soak: compiled ## Run 10,000 seeds of crashes, 100 real kills and 200 failovers (needs etcd)
	SEEDS=0:10000 KILL_ROUNDS=10 $(COMPILED)/bin/python $(PYTEST) \
		-m '' tests/simulation tests/server/test_kill.py tests/shards/test_moves.py $(ARGS)
	CLUSTER_SEEDS=0:4 FAILOVERS=25 $(COMPILED)/bin/python $(PYTEST) -m cluster \
		tests/cluster/test_faults.py $(ARGS)

lint: $(VENV)/.installed | $(FOLDERS:%=build/src/leveret/%) ## Check style, types and import layers
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-logo

compiled: $(COMPILED)/.installed ## Build the compiled wheel and install it in build/compiled
	@$(IS_COMPILED) || { echo 'The wheel is not compiled. $(NEEDS_COMPILER)' >&2; exit 1; }

test-compiled: compiled ## Run those and the slower ones on the compiled build
	$(COMPILED)/bin/python $(PYTEST) $(ARGS)

test-browser: compiled $(FROM_NPM) ## Drive the web UI (needs chromium, npm, etcd and HAProxy)
	$(COMPILED)/bin/python $(PIP) install --quiet "$$(echo build/wheel/*.whl)[browser]"
	$(COMPILED)/bin/python $(PYTEST) -m browser tests/browser $(ARGS)

test-firefox: export FIREFOX ?= /usr/bin/firefox-esr
test-firefox: export PYTHONPATH = $(TOOLS)/playwright
test-firefox: compiled $(FROM_NPM) $(TOOLS)/playwright ## The same in Firefox, whose path FIREFOX may give
	$(COMPILED)/bin/python $(PYTEST) -m browser tests/browser $(ARGS)

rabbitmq: $(RABBITMQ)/bin/rabbitmq-server ## Install RabbitMQ 4.2, to compare with (needs micromamba)

# RabbitMQ's statistics and links take seconds even on an idle machine.
test-rabbitmq: export AMQP_TIMEOUT ?= 30
test-rabbitmq: compiled rabbitmq ## Run rabbitmqadmin, and compare with RabbitMQ
	$(COMPILED)/bin/python $(PYTEST) --dist worksteal -m rabbitmq $(ARGS)
	BROKER=rabbitmq $(COMPILED)/bin/python -m pytest tests/conformance

test-differential: compiled rabbitmq ## Play 5,000 random sessions on Leveret and RabbitMQ, or SEEDS=START:STOP
	SEEDS=$${SEEDS:-0:5000} $(COMPILED)/bin/python $(PYTEST) -m rabbitmq tests/differential $(ARGS)

test-identity: compiled ## Log in through a real directory (needs slapd and ldap-utils)
	$(COMPILED)/bin/python $(PYTEST) -m identity tests/identity $(ARGS)

test-shards: compiled ## Run nodes that have several shards
	$(COMPILED)/bin/python $(PYTEST) -m shards tests/shards $(ARGS)

# These mostly wait, so more run at once than there are cores.
test-cluster: compiled ## Put real clusters through faults (needs etcd, HAProxy and iproute2)
	$(COMPILED)/bin/python -m pytest --numprocesses 3 \
		-m 'cluster and not java and not soak and not upgrade' tests/cluster $(ARGS)

test-kubernetes: compiled $(HELM) ## Lint the Helm chart, and run what it renders (needs micromamba and etcd)
	HELM=$(HELM) $(COMPILED)/bin/python $(PYTEST) -m kubernetes tests/kubernetes $(ARGS)

test-upgrade: compiled ## Upgrade a folder and a cluster of release 0.1.0 (needs git's history and etcd)
	$(COMPILED)/bin/python $(PYTEST) -m upgrade $(ARGS)

test-links: compiled rabbitmq ## Kill brokers and cut links amid 100,000 messages
	LINK_MESSAGES=100000 $(COMPILED)/bin/python -m pytest -m '' -s tests/links/test_outages.py $(ARGS)

test-java: compiled ## Run the Java examples, and fail over under Java (needs a JDK, Maven, etcd, HAProxy)
	$(COMPILED)/bin/python -m pytest -m java tests/examples tests/amqp10 tests/mqtt tests/stomp tests/cluster $(ARGS)

test-clients: compiled $(CLIENTS)/.installed ## Run aio-pika's and py-amqp's own suites, and Mosquitto's clients (needs mosquitto-clients)
	$(COMPILED)/bin/python $(PYTEST) -m clients -rP tests/clients $(ARGS)

test-windows: $(VENV)/.installed ## Test the embedded broker on Python for Windows (needs wine64 and micromamba)
	tests/support/on-wine -m pytest -p no:cacheprovider tests/testing $(ARGS)

test-tools: compiled $(TOOLS)/rabbit-hole $(addprefix $(TOOLS)/bin/,rabbitmqadmin telegraf keda) ## Run rabbit-hole's suite, rabbitmqadmin 2, Telegraf and KEDA (needs Go, Rust and etcd)
	$(COMPILED)/bin/python $(PYTEST) -m tools -rP tests/tools $(ARGS)

docker-test: $(VENV)/.installed rabbitmq $(COMPOSE)/bin/docker-compose ## Build and run the image (needs podman or docker, a JDK, Maven, etcd)
	$(VENV)/bin/python $(PIP) install --quiet --editable '.[containers]'
	$(VENV)/bin/python -m pytest -m docker tests/shipping $(ARGS)

test-install: $(VENV)/.installed ## Install the last commit every way, for each Python in PYTHONS
	$(VENV)/bin/python -m pytest -m install tests/shipping $(ARGS)

bench: compiled rabbitmq ## Measure the compiled build (needs etcd, valgrind, OpenSSL's headers, a JDK, Maven and 6 GB of disk)
	cd tests && ../$(COMPILED)/bin/python -m benchmarks --interpreted ../$(VENV)/bin/leveret $(ARGS)

fuzz: $(VENV)/.installed ## Fuzz the parsers with atheris for ten minutes, or ARGS=-max_total_time=60
	$(VENV)/bin/python $(PIP) install --quiet --editable '.[fuzz]'
	PYTHONPATH=tests $(VENV)/bin/python -m fuzz build/fuzz/corpus -artifact_prefix=build/fuzz/ \
		-timeout=10 -max_total_time=600 $(ARGS)

clean: ## Remove builds and caches, but keep .venv
	rm -rf build dist docs/examples/*/target tests/*/*/target *.egg-info
	rm -rf .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find $(FOLDERS) docs tests -name __pycache__ -prune -exec rm -rf {} +

$(VENV)/bin/python $(COMPILED)/bin/python:
	$(PYTHON) -m venv $(@:/bin/python=)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python $(PIP) install --quiet --editable '.[dev]'
	touch $@

$(CLIENTS)/.installed: tests/clients/requirements.txt
	rm -rf $(CLIENTS)
	$(PYTHON) -m venv $(CLIENTS)/venv
	$(CLIENTS)/venv/bin/python $(PIP) install --quiet --requirement $<
	$(CLIENTS)/venv/bin/python $(PIP) download --quiet --no-deps --no-binary aio-pika,amqp \
		--dest $(CLIENTS) $$(grep -E '^(aio-pika|amqp)==' $<)
	for archive in $(CLIENTS)/*.tar.gz; do tar -xf $$archive -C $(CLIENTS) && rm $$archive; done
	touch $@

$(RABBITMQ)/bin/rabbitmq-server:
	micromamba create --yes --quiet --prefix $(RABBITMQ) --channel conda-forge rabbitmq-server=4.2

$(OIDC_PROVIDER)/package.json:
	npm install --no-audit --no-fund --ignore-scripts --prefix $(@D) oidc-provider@8.8.1

# Playwright 1.66 sends an ordinary Firefox a command that it does not know.
$(TOOLS)/playwright: | $(COMPILED)/bin/python
	$(COMPILED)/bin/python $(PIP) install --quiet --target $@ playwright==1.60.0

$(MQTT_JS)/package.json:
	npm install --no-audit --no-fund --ignore-scripts --prefix $(@D) mqtt@5.14.1

$(STOMP_JS)/package.json:
	npm install --no-audit --no-fund --ignore-scripts --prefix $(@D) @stomp/stompjs@7.2.1

# Downloads a Go module, and gives its folder.
go_module = $$(go mod download $(1) && go list -m -f '{{.Dir}}' $(1))

$(TOOLS)/rabbit-hole:
	mkdir -p $(@D)
	module=$(call go_module,github.com/michaelklishin/rabbit-hole/v3@v3.5.0) && cp -R $$module $@
	chmod -R u+w $@

$(TOOLS)/bin/rabbitmqadmin:
	CARGO_PROFILE_DEV_DEBUG=0 cargo install --debug --locked --root $(TOOLS) rabbitmqadmin@2.35.0

$(TOOLS)/bin/telegraf: tests/tools/telegraf.go
	module=$(call go_module,github.com/influxdata/telegraf@v1.37.2) && \
		go build -C $$module -o $@ $(CURDIR)/$<

$(TOOLS)/bin/keda: tests/tools/keda.go
	mkdir -p $(TOOLS)/keda
	cp $< $(TOOLS)/keda
	module=$(call go_module,github.com/kedacore/keda/v2@v2.20.2) && \
		for file in scaler.go rabbitmq_scaler.go; do \
			sed 's/^package scalers/package main/' $$module/pkg/scalers/$$file > $(TOOLS)/keda/$$file; \
		done && go build -C $$module -o $@ $(TOOLS)/keda/*.go

$(COMPOSE)/bin/docker-compose:
	micromamba create --yes --quiet --prefix $(COMPOSE) --channel conda-forge docker-compose=5.5

$(HELM):
	micromamba create --yes --quiet --prefix $(HELM:/bin/helm=) --channel conda-forge kubernetes-helm=4.2

build/src/leveret/%:
	mkdir -p $(@D)
	ln -sfn ../../../$* $@

# Building in .venv, not in isolation, lets setup.py keep the C files that have not changed.
# The stamp has the time of the build's start, so that an edit during the build counts as a change.
$(COMPILED)/.built: $(SOURCES) setup.py $(VENV)/.installed | $(COMPILED)/bin/python
	@echo 'Compiling Leveret. The first time takes a minute or two; `make dev` runs the source.'
	@rm -rf build/wheel
	@touch $@.started
	@$(VENV)/bin/python $(PIP) wheel --quiet --no-build-isolation --no-cache-dir --no-deps -w build/wheel .
	@$(COMPILED)/bin/python $(PIP) install --quiet --force-reinstall --no-deps build/wheel/*.whl
	@$(COMPILED)/bin/python $(PIP) install --quiet "$$(echo build/wheel/*.whl)[oauth]"
	@if $(IS_COMPILED); then mv $@.started $@; fi

$(COMPILED)/.installed: pyproject.toml | $(COMPILED)/.built
	$(COMPILED)/bin/python $(PIP) install --quiet "$$(echo build/wheel/*.whl)[test]"
	touch $@
