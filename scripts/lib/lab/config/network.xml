<network>
  <name>default</name>
  <!-- Needs no firewall rule, yet gives guests the default route by which a kubelet picks its address. -->
  <forward mode="open"/>
  <bridge name="virbr0" stp="off"/>
  <dns enable="no"/>
  <ip address="192.168.122.1" prefix="24">
    <dhcp>
      <range start="192.168.122.10" end="192.168.122.99"/>
    </dhcp>
  </ip>
</network>
