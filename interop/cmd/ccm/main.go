// Command ccm is a cloud controller manager as a vendor would write it: the
// unmodified upstream library plus a provider. It knows nothing of metes.
package main

import (
	"io"
	"os"

	"k8s.io/apimachinery/pkg/util/wait"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"
)

func main() {
	for _, vendor := range []string{"alpha", "beta"} {
		cloudprovider.RegisterCloudProvider(vendor, func(config io.Reader) (cloudprovider.Interface, error) {
			return newProvider(vendor, config)
		})
	}
	opts, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		klog.Fatalf("default options: %v", err)
	}
	constructors, aliases := controllers()
	os.Exit(cli.Run(app.NewCloudControllerManagerCommand(
		opts, initCloud, constructors, aliases, cliflag.NamedFlagSets{}, wait.NeverStop,
	)))
}

// controllers names the controllers as different builds do. The cloud config cannot say: it is read after the flags.
func controllers() (constructors map[string]app.ControllerInitFuncConstructor, aliases map[string]string) {
	switch {
	case os.Getenv("CCM_SHORT_NAMES") == "1":
		constructors = map[string]app.ControllerInitFuncConstructor{}
		for short, long := range names.CCMControllerAliases() {
			constructors[short] = app.DefaultInitFuncConstructors[long]
		}
		return constructors, nil
	case os.Getenv("CCM_NO_ALIASES") == "1":
		return app.DefaultInitFuncConstructors, nil
	}
	return app.DefaultInitFuncConstructors, names.CCMControllerAliases()
}

func initCloud(completed *config.CompletedConfig) cloudprovider.Interface {
	chosen := completed.ComponentConfig.KubeCloudShared.CloudProvider
	cloud, err := cloudprovider.InitCloudProvider(chosen.Name, chosen.CloudConfigFile)
	if err != nil || cloud == nil {
		klog.Fatalf("cannot start cloud provider %q: %v", chosen.Name, err)
	}
	return cloud
}
