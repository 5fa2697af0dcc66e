<domain type="{% if kvm %}kvm{% else %}qemu{% endif %}">
  <name>{{ name }}</name>
  <metadata>
    <nodeherd:owner xmlns:nodeherd="{{ self.mark_namespace() }}"
                    installation="{{ installation }}" vm="{{ name }}" pool="{{ settings.pool }}"/>
  </metadata>
  <memory unit="MiB">{{ machine.memory.mib() }}</memory>
  <vcpu>{{ machine.cpus }}</vcpu>
  <os{% if machine.is_uefi() %} firmware="efi"{% endif %}>
    <type arch="{{ arch }}" machine="{% if self.is_arm() %}virt{% else %}q35{% endif %}">hvm</type>
    {# Without keys, the firmware boots unsigned systems and loads unsigned modules. #}
    {% if machine.is_uefi() %}
    <firmware>
      <feature name="enrolled-keys" enabled="no"/>
      {# Debian 12 lists a secure arm64 firmware that it does not ship. Some x86 hosts have no other kind. #}
      {% if self.is_arm() %}<feature name="secure-boot" enabled="no"/>{% endif %}
    </firmware>
    {% endif %}
    <boot dev="hd"/>
  </os>
  <features><acpi/>{% if !self.is_arm() %}<apic/>{% endif %}</features>
  {% if kvm %}<cpu mode="host-passthrough"/>
  {% else if self.is_arm() %}<cpu mode="custom"><model>cortex-a72</model></cpu>{% endif %}
  <clock offset="utc"/>
  <devices>
    <disk type="file" device="disk">
      <driver name="qemu" type="qcow2" discard="unmap"/>
      <source file="{{ folder }}/{{ volumes.disk }}"/>
      <target dev="vda" bus="virtio"/>
    </disk>
    <disk type="file" device="disk">
      <driver name="qemu" type="raw"/>
      <source file="{{ folder }}/{{ volumes.seed }}"/>
      <target dev="vdb" bus="virtio"/>
      <readonly/>
    </disk>
    {% for (index, letter) in (0..machine.data_disks.len()).zip('c'..='z') %}
    <disk type="file" device="disk">
      <driver name="qemu" type="qcow2" discard="unmap"/>
      <source file="{{ folder }}/{{ volumes.data(*index) }}"/>
      <target dev="vd{{ letter }}" bus="virtio"/>
      <serial>data{{ index }}</serial>
    </disk>
    {% endfor %}
    {% for device in devices %}
    <hostdev mode="subsystem" type="pci" managed="yes">
      <source><address domain="{{ device.domain }}" bus="{{ device.bus }}" slot="{{ device.slot }}" function="{{ device.function }}"/></source>
    </hostdev>
    {% endfor %}
    {% match settings.attachment %}
    {% when Attachment::Network(network) %}
    <interface type="network">
      <source network="{{ network }}"/>
    {% when Attachment::Bridge(bridge) %}
    <interface type="bridge">
      <source bridge="{{ bridge }}"/>
    {% endmatch %}
      <mac address="{{ name.mac_address() }}"/>
      <model type="virtio"/>
      {% if !kvm %}<driver name="qemu"/>{% endif %}
    </interface>
    <serial type="pty">
      {% if settings.console_log %}<log file="{{ folder }}/{{ volumes.console }}" append="on"/>{% endif %}
    </serial>
    <channel type="unix"><target type="virtio" name="org.qemu.guest_agent.0"/></channel>
    <rng model="virtio"><backend model="random">/dev/urandom</backend></rng>
    {# Debian's cloud images reboot in a loop when GRUB finds no display. #}
    {% if !self.is_arm() %}<video><model type="vga"/></video>{% endif %}
    <controller type="usb" model="none"/>
  </devices>
</domain>
