SHELL := /bin/bash
export PATH := $(CURDIR)/.tools/bin:$(PATH)
.NOTPARALLEL:
.PHONY: dev test lint format rust-test e2e clients releases kubernetes bench bench-soak dist dev-tools test-tools

# Runs Syncline and the example chat on this machine.
dev: dev-tools
	cargo build --locked --bin syncline
	@exec node examples/chat/dev/main.ts

# Runs every check and every test.
test: lint rust-test e2e

lint: test-tools
	cargo fmt --all --check
	shellcheck .ci/run scripts/*.sh e2e/kubernetes/*.sh
	actionlint .github/workflows/*.yml examples/github-actions/*.yml
	POSTGRES_PASSWORD=x ZERO_ADMIN_PASSWORD=x docker-compose config --quiet
	npx --no prettier -- --check --log-level warn dashboard/assets e2e examples scripts
	npx --no oxlint -- --deny-warnings dashboard/assets e2e examples scripts
	npx --no tsc
	npx --no tsc -- --project e2e
	cargo clippy --locked --workspace --all-targets -- -D warnings

format: test-tools
	cargo fmt --all
	npx --no prettier -- --write --log-level warn dashboard/assets e2e examples scripts

rust-test: test-tools
	node scripts/rust-tests.ts $(CURDIR)/.tools/postgres-15/bin $(CURDIR)/.tools/postgres-18/bin syncline-upstream syncline-coordinator
	cargo test --locked --workspace --doc

e2e: clients kubernetes

# With --tests, Cargo picks the features that `cargo test` does, so nothing is compiled twice.
clients: test-tools
	cargo build --locked --workspace --bins --tests
	SYNCLINE_PG_BIN=$(CURDIR)/.tools/postgres-15/bin npm test --workspace e2e

# One scenario with each release of Zero. They take most of a gigabyte, so `test` has only two.
releases: test-tools
	npm install --prefix e2e/releases --no-package-lock --ignore-scripts --legacy-peer-deps --no-audit --no-fund
	cargo build --locked --workspace --bins --tests
	E2E_RELEASES=all SYNCLINE_PG_BIN=$(CURDIR)/.tools/postgres-15/bin node --test --test-force-exit \
		--test-name-pattern='^Zero ' e2e/tests/agreement.test.ts

# The charts and the operator, on two Kubernetes clusters that it makes and removes.
kubernetes: test-tools
	@scripts/install.sh kubernetes
	cargo build --locked --workspace --bins --tests
	SYNCLINE_PG_BIN=$(CURDIR)/.tools/postgres-15/bin e2e/kubernetes/run.sh

# Syncline beside zero-cache, within half an hour. BENCH='connect --server syncline' takes only some
# measures, and BENCH='--data 10' has ten times the data. The report is printed even if some fail.
bench:
	@scripts/install.sh bench
	cargo build --locked --release --bin syncline --bin syncline-bench --example scaling
	target/release/syncline-bench run $(BENCH); status=$$?; target/release/syncline-bench report && exit $$status
ifndef BENCH
	target/release/examples/scaling
endif

# An hour of clients who come and go.
bench-soak:
	$(MAKE) bench BENCH='soak $(BENCH)'

# An archive of the release build, for machines like this one.
dist:
	cargo build --locked --release --bin syncline
	@scripts/dist.sh

dev-tools:
	@scripts/install.sh dev

test-tools:
	@scripts/install.sh test
