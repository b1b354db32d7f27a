# The container image, and the tests of the Helm chart. The Makefile includes this.

KUBERNETES := target/tools/kubernetes/bin/kubelet
CONTAINER_BASE := target/kubernetes/base.tar
CONTAINER_RUNTIME := target/kubernetes/runtime

.PHONY: container-image test-chart test-kubelet

container-image: $(BUILD) $(CONTAINER_BASE) ## Build the server's container image, target/kubernetes/forkyard.tar
	@scripts/install-packages buildah
	@$(AS_ROOT) deploy/image/build $(CONTAINER_BASE) "$(or $(FORKYARD_BIN),$(BINARY))" target/kubernetes/forkyard.tar

test-chart: test-tools $(BUILD) $(SEAWEEDFS) $(KUBERNETES) ## Install the Helm chart on a real Kubernetes API server
	@$(AS_ROOT) tests/run tests/kubernetes/chart.test.mjs

test-kubelet: test-tools $(BUILD) $(SEAWEEDFS) $(KUBERNETES) $(MACHINE) $(CONTAINER_BASE) $(CONTAINER_RUNTIME) ## Run its pods under a kubelet in an emulated Debian 13
	@scripts/install-packages $(SLOW_PACKAGES)
	@$(AS_ROOT) tests/run tests/kubernetes/kubelet.test.mjs

$(KUBERNETES):
	scripts/install-conda target/tools/kubernetes \
		kubernetes-server=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4.2.0 etcd=3.4.16

$(CONTAINER_BASE): deploy/image/build-base | packages
	@mkdir -p $(@D)
	@$(AS_ROOT) deploy/image/build-base $@

$(CONTAINER_RUNTIME): tests/kubernetes/fetch-runtime | packages
	@mkdir -p $(@D)
	@$(AS_ROOT) tests/kubernetes/fetch-runtime $@
