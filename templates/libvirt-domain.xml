<domain type="{% if kvm %}kvm{% else %}qemu{% endif %}">
  <name>{{ name }}</name>
  <metadata>
    <nodeherd:owner xmlns:nodeherd="{{ self.mark_namespace() }}"
                    installation="{{ installation }}" vm="{{ name }}" pool="{{ settings.pool }}"/>
  </metadata>
  <memory unit="MiB">{{ machine.memory.mib() }}</memory>
  <vcpu>{{ machine.cpus }}</vcpu>
  <os>
    <type arch="x86_64" machine="q35">hvm</type>
    <boot dev="hd"/>
  </os>
  <features><acpi/><apic/></features>
  {% if kvm %}<cpu mode="host-passthrough"/>{% endif %}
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
    <video><model type="vga"/></video>
    <controller type="usb" model="none"/>
  </devices>
</domain>
