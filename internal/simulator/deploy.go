package simulator

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// deployment is what the last deploy call asked for.
type deployment struct {
	osystem, series, kernel         string
	userData                        []byte
	options                         url.Values
	ephemeral, hardwareSync, vmHost bool
	crashDump                       bool
	kernelOptions                   string
	resultID                        int
	service                         *service
}

func (c *call) userData() []byte {
	if decoded, err := base64.StdEncoding.DecodeString(c.get("user_data")); err == nil {
		return decoded
	}
	return []byte(c.get("user_data"))
}

func (c *call) parseDeployment() (deployment, error) {
	d := deployment{
		options: c.form, userData: c.userData(), ephemeral: c.flag("ephemeral_deploy"),
		hardwareSync: c.flag("enable_hw_sync"), vmHost: c.flag("install_kvm") || c.flag("register_vmhost"),
	}
	if err := c.checkFlags("install_kvm", "install_rackd", "register_vmhost", "ephemeral_deploy", "enable_hw_sync"); err != nil {
		return d, err
	}
	if c.flag("install_rackd") {
		return d, refuse(http.StatusBadRequest, "Deploying a machine as a rackd has been disabled and it's not supported anymore.")
	}
	if d.vmHost && !c.isAdmin() {
		return d, refuse(http.StatusForbidden, "Only administratros can deploy VM hosts")
	}
	img := c.findImage(cmp.Or(c.get("distro_series"), defaultSeries))
	if img == nil {
		choices := append([]string{""}, each(c.images, (*image).fullName)...)
		return d, invalid("distro_series", "%s", notOneOf("distro_series", c.get("distro_series"), choices))
	}
	switch {
	case img.osystem == "windows" && d.hardwareSync:
		return d, invalid("enable_hw_sync", "Hardware sync is only supported for Linux based image deploys.")
	case c.get("license_key") != "" && (img.osystem != "windows" || strings.Count(c.get("license_key"), "-") != 4):
		return d, invalid("license_key", "Invalid license key.")
	case img.unsynced:
		return d, refuse(http.StatusBadRequest, "Deployment operating system %s %s is unavailable.", img.osystem, img.series)
	}
	d.kernelOptions = c.kernelOptions(c.mc)
	d.crashDump = c.v37 && c.flag("enable_kernel_crash_dump") && c.mc.cpus >= 4 && c.mc.memory >= 6<<10 && c.mc.memory <= 2<<20
	d.osystem, d.series, d.kernel = img.osystem, img.series, img.kernels[0]
	if kernel := c.get("hwe_kernel"); strings.HasPrefix(kernel, "ga-") || strings.HasPrefix(kernel, "hwe-") {
		if d.kernel = kernel; !slices.Contains(img.kernels, kernel) {
			return d, invalid("hwe_kernel", "%s is not available for ubuntu/%s on %s.", kernel, d.series, c.mc.architecture)
		}
	}
	return d, nil
}

func (c *call) checkDeployable(d deployment) error {
	mc := c.mc
	switch {
	case !d.ephemeral && d.osystem != "esxi" && !mc.isMounted("/"):
		return invalid("storage", "Mount the root '/' filesystem to be able to deploy this node.")
	case !d.ephemeral && mc.bootsFromBcache():
		return invalid("storage", "This node cannot be deployed because it cannot boot from a bcache volume. Mount /boot on a non-bcache device to be able to deploy this node.")
	case !mc.hasNetwork():
		return invalid("network", "Node must be configured to use a network")
	case c.rackDown && c.v37:
		return refuse(http.StatusInternalServerError, "Error determining BMC task queue for machine %s", mc.systemID)
	case c.rackDown:
		return refuse(http.StatusBadRequest, "Deployment operating system %s %s is unavailable.", d.osystem, d.series)
	}
	return nil
}

func (c *call) deploy() (any, error) {
	mc := c.mc
	if !mc.status.in(statusReady, statusAllocated) {
		return nil, conflict("Can't deploy a machine that is in the '%s' state", mc.status)
	}
	d, err := c.parseDeployment()
	if err == nil {
		err = c.checkDeployable(d)
	}
	if err != nil {
		return nil, err
	}
	if mc.status == statusReady {
		c.acquire(mc)
	}
	if d.vmHost {
		c.bridgeBootNIC(mc)
	}
	if d.resultID = mc.deployment.resultID; !d.ephemeral {
		d.resultID = c.nextID("scripts")
	}
	mc.deployment = d
	c.logRequest(mc, "User starting deployment")
	c.setStatus(mc, statusDeploying)
	c.log(mc, levelInfo, "Deploying", "")
	answer := c.show(mc) // made before the addresses are claimed, and so without them
	if err = mc.claimAutoAddresses(); err == nil {
		err = c.checkPower(mc, restart)
	}
	if err != nil {
		mc.releaseAutoAddresses()
		c.revert(mc, statusAllocated)
		return nil, err
	}
	mc.counts.Deployments++
	c.bootInto(mc)
	return answer, nil
}

func (r *run) install() {
	stage := func(title, command string) {
		if title != "" {
			r.log(r.mc, levelInfo, title, "")
		}
		r.log(r.mc, levelDebug, "Node installation", "'curtin' "+command)
		r.mc.statusAction = new("cmd-install/stage-" + command)
	}
	r.then(installTime/9, func() {
		stage("", "curtin command install")
		r.log(r.mc, levelDebug, "Script result", "/tmp/install.log changed status from 'Pending' to 'Running'")
		stage("Configuring storage", "partitioning")
		r.s.holdsData = r.s.holdsData || !r.mc.deployment.ephemeral
	})
	r.then(installTime*2/9, func() { stage("Installing OS", "extract") })
	r.then(installTime*5/9, func() { stage("Configuring OS", "curthooks") })
	if r.mc.deployment.vmHost {
		r.then(installTime, func() { r.mc.agentName = "maas-kvm-pod" }) // when the installer turns network boot off
		r.then(installTime+vmHostTime, r.finishInstall)
		return
	}
	r.then(installTime, r.finishInstall)
}

func (r *run) finishInstall() {
	mc := r.mc
	switch {
	case mc.faults[faultHang]:
		r.then(installTime, r.finishInstall)
	case mc.faults[faultDeploy] || r.brokenImages[mc.deployment.series]:
		r.log(mc, levelError, "Node installation failure", "'curtin' curtin command install")
		r.fail(mc, "Installation failed (refer to the installation log for more information).")
	default:
		r.log(mc, levelInfo, "Image Deployed", "deployed "+mc.deployment.osystem+"/"+mc.deployment.series+"/"+mc.architecture)
		if mc.deployment.vmHost {
			r.registerVMHost(mc)
		}
		r.moveTo(statusDeployed)
		r.log(mc, levelInfo, "Deployed", "")
		r.then(cloudInitTime, r.finishCloudInit)
		mc.deployment.service = findService(mc.deployment.userData, r.options.Client)
		r.startService()
	}
}
