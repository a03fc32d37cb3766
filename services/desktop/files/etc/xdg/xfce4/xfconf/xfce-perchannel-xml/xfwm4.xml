<?xml version="1.0" encoding="UTF-8"?>
<channel name="xfwm4" version="1.0">
  <property name="general" type="empty">
    <!-- Without a GPU, compositing costs CPU for each change on the screen. -->
    <property name="use_compositing" type="bool" value="false"/>
  </property>
</channel>
